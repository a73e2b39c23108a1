// Everything from the server goes into the page as text nodes, never as markup.

const REFRESH_MS = 2000;
const HISTORY_SECONDS = 300;
const REASONS = { no_commit: "no commit", catching_up: "catching up", reading: "reading", unreachable: "unreachable" };
const KINDS = { group: "Kafka group", kcl: "KCL", fan_out: "fan-out", poller: "poller" };

function fill(node, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => node.setAttribute(name, value));
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

function scaled(value, units) {
  const [size, unit] = units.find(([size]) => value >= size) ?? units.at(-1);
  return `${(value / size).toLocaleString("en", { maximumFractionDigits: value < size * 10 ? 1 : 0 })} ${unit}`;
}

const duration = (seconds) => scaled(seconds, [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]]);
const size = (bytes) => scaled(bytes, [[2 ** 40, "TiB"], [2 ** 30, "GiB"], [2 ** 20, "MiB"], [1024, "KiB"], [1, "B"]]);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const shown = (items, total) => (items.length < total ? `${items.length} of ${count(total)}` : "");

function history(points, intervalSeconds) {
  const [width, height] = [180, 24];
  const top = Math.max(1, ...points);
  const steps = points.map((age, index) => {
    const x = width - ((points.length - 1 - index) * intervalSeconds * width) / HISTORY_SECONDS;
    const isJoined = index > 0 && points[index - 1] !== null;
    return age === null ? "" : `${isJoined ? "L" : "M"}${x},${height - 2 - (age / top) * (height - 4)}`;
  });
  // Each line has its own scale, so it says how high it goes.
  const peak = svg("text", { x: width + 8, y: height / 2 }, top > 1 ? `max ${duration(top)}` : "");
  return svg("svg", { class: "history", width: width + 80, height }, svg("path", { d: steps.join("") }), peak);
}

function consumerRow({ lag, history: points }, intervalSeconds) {
  const cell = (value, format, tone = "") => html("td", { class: `number ${tone}` }, value === null ? "–" : format(value));
  const isPastHalf = lag.headroom_seconds !== null && lag.age_seconds > lag.headroom_seconds;
  const age = cell(lag.age_seconds, duration, lag.age_seconds >= 60 ? "warn" : "");
  if (lag.unknown) {
    age.append(html("div", { class: "quiet" }, `${lag.age_seconds === null ? "" : "in part: "}${REASONS[lag.unknown]}`));
  }
  return html(
    "tr",
    {},
    html("td", {}, lag.consumer),
    html("td", { class: "quiet" }, KINDS[lag.kind]),
    html("td", {}, lag.topic),
    age,
    html("td", {}, history(points, intervalSeconds)),
    cell(lag.lag_records, count),
    cell(lag.age_seconds > 0 ? lag.headroom_seconds : null, duration, isPastHalf ? "bad" : ""),
    cell(lag.expired_records, count, lag.expired_records > 0 ? "bad" : ""),
  );
}

// Across is the hash space, and down is time: each shard lies below its parents.
function lineage(shards) {
  const [width, boxHeight, rowHeight] = [1100, 28, 44];
  const placed = new Map();
  for (const shard of shards) {
    const parents = shard.parents.map((id) => placed.get(id)).filter(Boolean);
    placed.set(shard.id, { ...shard, parents, y: Math.max(0, ...parents.map((parent) => parent.y + rowHeight)) });
  }
  const boxes = [...placed.values()].map(({ id, from, to, parents, y, is_open: isOpen, partitions }) => {
    const room = (to - from) * width;
    const holds = partitions.length ? `${partitions.length === 1 ? "partition" : "partitions"} ${partitions.join(", ")}` : "unused";
    const full = `shard ${id} · ${isOpen ? holds : "closed"}`;
    const label = [full, isOpen ? `${id} · p${partitions.join(",")}` : "", `${id}`].find((text) => text && text.length * 7.5 < room);
    const links = parents.map((parent) => {
      const x = ((Math.max(from, parent.from) + Math.min(to, parent.to)) / 2) * width;
      return svg("line", { x1: x, x2: x, y1: parent.y + boxHeight + 1, y2: y + 1 });
    });
    return svg(
      "g",
      { class: isOpen ? "shard open" : "shard closed" },
      svg("title", {}, full),
      ...links,
      svg("rect", { x: from * width + 2, y: y + 1, width: Math.max(1, room - 4), height: boxHeight, rx: 5 }),
      svg("text", { x: from * width + room / 2, y: y + 1 + boxHeight / 2 }, label ?? ""),
    );
  });
  const height = Math.max(0, ...[...placed.values()].map((shard) => shard.y)) + boxHeight + 2;
  return svg("svg", { class: "lineage", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Shard lineage" }, ...boxes);
}

function topicCard(topic) {
  const facts = [
    ...(topic.stream === topic.name ? [] : [`stream ${topic.stream}`]),
    `${plural(topic.partitions, "partition")} in ${plural(topic.open_shards, "shard")}`,
    topic.records === null ? "catching up" : plural(topic.records, "record"),
    size(topic.bytes),
    topic.retention_seconds === null ? "kept for ever" : `kept ${duration(topic.retention_seconds)}`,
  ];
  return html("article", {}, html("h3", {}, topic.name), html("p", { class: "quiet" }, facts.join(" · ")), lineage(topic.shards));
}

function showHealth(problem) {
  byId("health").className = problem ? "bad" : "good";
  byId("health").textContent = problem || "Ready";
}

function show(status) {
  byId("about").textContent = `${status.version} · ${status.role}`;
  showHealth(status.obstacles.join("; "));
  byId("consumer-count").textContent = shown(status.consumers, status.consumer_count);
  byId("topic-count").textContent = shown(status.topics, status.topic_count);
  const rows = status.consumers.map((consumer) => consumerRow(consumer, status.history_interval_seconds));
  const noRows = html("tr", {}, html("td", { colspan: 8, class: "quiet" }, "Nothing has been consumed yet."));
  byId("consumers").replaceChildren(...(rows.length ? rows : [noRows]));
  const noTopics = html("p", { class: "quiet" }, "There are no topics.");
  byId("topics").replaceChildren(...(status.topics.length ? status.topics.map(topicCard) : [noTopics]));
}

async function refresh() {
  try {
    const response = await fetch("status.json");
    if (response.ok) {
      show(await response.json());
    } else {
      showHealth(await response.text());
    }
  } catch {
    showHealth("Not reachable: what is shown is out of date");
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
