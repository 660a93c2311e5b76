"""A small Kubernetes API server on loopback, for the failures that a real one cannot be made to show."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def node(name, version, **spec):
    return {"metadata": {"name": name, "resourceVersion": str(version)}, "spec": spec}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _send(self, status, document, headers=()):
        body = json.dumps(document).encode()
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def _stream(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while event := self.server.events.get():
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            if event["type"] == "ERROR":
                break
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        server, path = self.server, self.path.lower()
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = next((each for each in ("leases", "watch=true", "nodes/") if each in path), "list")
        kind = {"leases": "lease", "watch=true": "watch", "nodes/": "node"}.get(kind, kind)
        server.requests.append((kind, time.monotonic(), self.path))
        if self.headers["Authorization"] != "Bearer secret":
            self._send(401, {"message": "Unauthorized"})
        elif kind in server.refusals:
            status, *headers = server.refusals[kind]
            self._send(status, {"message": "refused"}, headers)
        elif kind == "watch":
            self._stream()
        elif kind == "list":
            server.may_list.wait()
            self._send(200, {"metadata": {"resourceVersion": "10"}, "items": list(server.nodes.values())})
        elif kind == "node":
            self._send(200, server.nodes[path.rpartition("/")[2]])
        else:
            self._send(200, {"metadata": {"resourceVersion": "1"}, "spec": {}})

    do_PUT = do_GET


class ApiServer(ThreadingHTTPServer):
    """Requests are of the kinds list, watch, node and lease. None in `events` ends a watch."""

    def __init__(self, kubeconfig):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.nodes, self.refusals, self.requests = {"a": node("a", 1)}, {}, []
        self.events, self.may_list, self.kubeconfig = queue.Queue(), threading.Event(), kubeconfig
        self.may_list.set()
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "test", "user": {"token": "secret"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        kubeconfig.write_text(json.dumps(config | {"current-context": "test"}))
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        """A client that closes its watch is no error."""

    def server_close(self):
        self.may_list.set(), self.events.put(None), self.shutdown()
        super().server_close()

    def times(self, kind):
        return [at for each, at, _ in self.requests if each == kind]
