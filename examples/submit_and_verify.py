"""Submits a job over HTTP, receives its webhook and verifies the signature.

Start `limner dev --simulate`, and run this with the three values that it prints:

    LIMNER_URL=... LIMNER_API_KEY=... LIMNER_WEBHOOK_SECRET=... python examples/submit_and_verify.py
"""

import os
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx
from standardwebhooks import Webhook, WebhookVerificationError

TIMEOUT_S = 300

events: queue.Queue[dict[str, Any]] = queue.Queue()


def setting(name: str) -> str:
    return os.environ.get(name, "").strip() or sys.exit(f"Set {name}; `limner dev --simulate` prints it.")


class Receiver(BaseHTTPRequestHandler):
    verifier = Webhook(setting("LIMNER_WEBHOOK_SECRET"))

    def do_POST(self) -> None:
        # The signature covers these very bytes, so verify before parsing.
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            event = self.verifier.verify(body, dict(self.headers))
        except WebhookVerificationError as error:
            print(f"Refused a webhook ({error}): is LIMNER_WEBHOOK_SECRET this tenant's?", file=sys.stderr)
            self.send_error(401)
        else:
            self.send_response(204)
            self.end_headers()
            events.put(event)


def main() -> None:
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()

    response = httpx.post(
        f"{setting('LIMNER_URL').rstrip('/')}/v1/jobs",
        headers={"Authorization": f"Bearer {setting('LIMNER_API_KEY')}"},
        json={
            "tool": "text_to_image",
            "params": {"prompt": "a red kite over a beach"},
            "callback_url": f"http://127.0.0.1:{receiver.server_port}/limner",
        },
    )
    if response.is_error:
        sys.exit(f"The job was refused: {response.text}")
    print(f"Submitted {response.json()['id']}")

    try:
        event = events.get(timeout=TIMEOUT_S)
    except queue.Empty:
        sys.exit("No verified webhook came; `limner webhooks list` says why.")
    print(f"Verified {event['id']}: {event['type']}")
    if error := event["data"]["error"]:
        sys.exit(f"{error['code']}: {error['message']}")
    print(event["data"]["result"]["text"])


if __name__ == "__main__":
    main()
