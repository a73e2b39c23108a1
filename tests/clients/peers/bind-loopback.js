// Preloaded into kinesis-local, which listens on every interface and has no setting for it.
const { Server } = require("node:net");

const listenAnywhere = Server.prototype.listen;

Server.prototype.listen = function listenOnLoopback(where, ...rest) {
  const port = Number(where.port ?? where);
  const callbacks = rest.filter((argument) => typeof argument === "function");
  return listenAnywhere.call(this, port, "127.0.0.1", ...callbacks);
};
