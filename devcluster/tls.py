"""A throwaway CA, with one certificate for servers and one for clients."""

from pathlib import Path

import trustme


class Certificates:
    def __init__(self, folder: Path, names: tuple[str, ...] = ("127.0.0.1", "localhost")) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        authority = trustme.CA()
        self.ca = str(folder / "ca.pem")
        authority.cert_pem.write_to_path(self.ca)
        self.server = _issue(authority, folder / "server", names)
        self.client = _issue(authority, folder / "client", ("client.test",))


def _issue(authority: trustme.CA, stem: Path, names: tuple[str, ...]) -> tuple[str, str]:
    issued, cert, key = authority.issue_cert(*names), f"{stem}.pem", f"{stem}-key.pem"
    issued.cert_chain_pems[0].write_to_path(cert)
    issued.private_key_pem.write_to_path(key)
    return cert, key
