"""A certificate authority for one test."""

import subprocess


class Authority:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.certificate, self._key = self._make("authority")

    def issue(self, name):
        """The files of a certificate and its key, for a user or for a server on loopback."""
        return self._make(
            name,
            *("-CA", self.certificate, "-CAkey", self._key),
            *("-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"),
            *("-addext", "basicConstraints=CA:false"),
        )

    def _make(self, name, *options):
        certificate, key = (str(self.folder / f"{name}.{kind}") for kind in ("pem", "key"))
        command = [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", f"/O=Tests/CN={name}", "-out", certificate, "-keyout", key),
        ]
        subprocess.run([*command, *options], check=True, capture_output=True)
        return certificate, key
