import base64
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.fabric.plans import guid, output, refusal, two_racks
from tests.lab.install import need_debian
from tests.lab.wait import free_port

SECRET = "s3cret-Word"
TOKEN = {"SMID_UFM_TOKEN": SECRET}
ACCEPTED = {
    "/ufmRestV3/resources/ports": f"Basic {SECRET}",
    "/ufmRest/resources/ports": f"Basic {base64.b64encode(f'admin:{SECRET}'.encode()).decode()}",
}
PER_PAGE = 7  # fewer than smid asks for


def ports(plan):
    found = [{"description": "Switch IB Port", "guid": guid("spine1"), "system_name": "spine1", "peer_guid": "N/A"}]
    for device, cables in plan.ports().items():
        for number, peer, _ in cables:
            found.append(
                {
                    "description": "Switch IB Port" if device in plan.switches else "Computer IB Port",
                    "guid": guid(device),
                    "number": number,
                    "system_name": device.split()[0],
                    "logical_state": "Active",
                    "peer_guid": guid(peer),
                    "peer_node_guid": guid(peer.split()[0]),
                    "peer_node_name": peer.split()[0],
                    "peer_node_description": peer,
                }
            )
    return found


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.asked.append(url.path)
        page, every = int(parse_qs(url.query)["page_number"][0]), ports(two_racks())
        reply = {"num_of_pages": -(-len(every) // PER_PAGE), "data": every[(page - 1) * PER_PAGE :][:PER_PAGE]}
        status, body = self.server.canned or (200, json.dumps(reply))
        if self.headers["Authorization"] != ACCEPTED.get(url.path):
            status, body = 401, f"refused {self.headers['Authorization']}"
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def ufm(tmp_path):
    ca, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ufm -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", ca, "-keyout", key]
    subprocess.run([need_debian("openssl", ["openssl"]), *request.split(), *names], capture_output=True, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.asked, server.canned, server.url = [], None, f"https://127.0.0.1:{server.server_port}"
        server.options = ["--ufm", server.url, "--ufm-ca", ca, "--json"]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def expected():
    return output("--from", "-", "--json", stdin=two_racks().dump())


@pytest.mark.lab
def test_pages_read_with_a_token_give_the_tree_that_a_dump_gives(ufm, expected):
    assert output(*ufm.options, env=TOKEN) == expected
    assert len(ufm.asked) == 6


@pytest.mark.lab
def test_a_password_from_a_file_works_and_so_does_a_ufm_that_does_not_page(ufm, expected, tmp_path):
    (tmp_path / "password").write_text(f"{SECRET}\r\n", "utf-8-sig")
    ufm.canned = 200, json.dumps(ports(two_racks()))
    assert output(*ufm.options, "--ufm-user", "admin", "--ufm-password-file", tmp_path / "password") == expected
    assert len(ufm.asked) == 1


@pytest.mark.lab
def test_an_older_ufm_that_names_only_the_peer_port_gives_the_same_tree(ufm, expected):
    plan = two_racks()
    older = [
        {
            "description": "Switch IB Port" if device in plan.switches else "Computer IB Port",
            "guid": guid(device),
            "number": number,
            "name": f"{guid(device)}_{number}",
            "system_name": device.split()[0],
            "node_description": f"{device}:{number}",
            "peer": f"{guid(peer)}_{far}",
        }
        for device, cables in plan.ports().items()
        for number, peer, far in cables
    ]
    ufm.canned = 200, json.dumps(older)
    assert output(*ufm.options, env=TOKEN) == expected


@pytest.mark.lab
def test_a_server_that_is_not_trusted_gets_no_credentials(ufm):
    assert "--ufm-ca" in refusal("--ufm", ufm.url, env=TOKEN)
    assert ufm.asked == []


@pytest.mark.lab
@pytest.mark.parametrize(
    ("canned", "message"),
    [
        ((302, ""), "answered 302"),
        ((500, SECRET), "answered 500"),
        ((200, f"<html>{SECRET}"), "no list of ports"),
        ((200, '[{"x":' + "[" * 100_000), "no list of ports"),
        ((200, "[]"), "no active switch port"),
        ((200, '{"data": [], "num_of_pages": 2}'), "is empty"),
        ((200, '{"data": [{}], "num_of_pages": 999999}'), "more than"),
    ],
)
def test_a_bad_reply_ends_the_reading_with_one_line(ufm, canned, message):
    ufm.canned = canned
    said = refusal(*ufm.options, env=TOKEN)
    assert message in said
    assert (SECRET in said, len(ufm.asked)) == (False, 1)


@pytest.mark.lab
def test_no_mistake_puts_a_secret_in_a_message(ufm):
    said = {
        "refused the credentials": refusal(*ufm.options, env={"SMID_UFM_TOKEN": f"{SECRET}2"}),
        "one word": refusal(*ufm.options, env={"SMID_UFM_TOKEN": f"{SECRET}\nX: y"}),
        "--ufm-token-file: No such file": refusal(*ufm.options, "--ufm-token-file", SECRET),
        "no user or password": refusal("--ufm", ufm.url.replace("//", f"//admin:{SECRET}@"), env=TOKEN),
        "must be like https": refusal("--ufm", ufm.url.replace("https", "http"), env=TOKEN),
        "Connection refused": refusal("--ufm", f"https://127.0.0.1:{free_port()}", env=TOKEN),
        "SMID_UFM_PASSWORD": refusal(*ufm.options, "--ufm-user", "admin", env=TOKEN),
    }
    assert [cause for cause, line in said.items() if cause not in line or SECRET in line] == []
