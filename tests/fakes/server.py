import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    """A loopback server. Each path has a list of answers, given in turn; the last one repeats.

    An answer is a body, a status, ("cut", body) or ("stall", body).
    """

    def __init__(self):
        self.answers, self.requests = {}, []
        self.stalled, self._released = threading.Event(), threading.Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                outer.requests.append(self.path)
                outer._answer(
                    self, outer.answers.get(self.path.partition("?")[0], outer.answers.get("*", [404]))
                )

            def log_message(self, *arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def _answer(self, handler, answers):
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        fault, body = answer if isinstance(answer, tuple) else (None, answer)
        status, body = (body, b"") if isinstance(body, int) else (200, body)
        handler.send_response(status)
        handler.send_header("Content-Length", str(len(body)))
        handler.send_header(
            "Content-Type", "text/html" if body.startswith(b"<") else "application/octet-stream"
        )
        if status == 401:
            handler.send_header("WWW-Authenticate", 'Basic realm="private"')
        handler.end_headers()
        handler.wfile.write(body[: len(body) // 2] if fault else body)
        if fault == "stall":
            self.stalled.set()
            self._released.wait(30)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._released.set()
        self._http.shutdown()
        self._http.server_close()
