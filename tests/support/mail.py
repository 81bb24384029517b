import email
import email.policy

from aiosmtpd.controller import Controller

from tests.support.servers import HOST, free_port


class Mailbox:
    """A real SMTP server."""

    def __init__(self):
        self.port, self.mails, self.controller = free_port(), [], None

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def start(self):
        self.controller = Controller(self, hostname=HOST, port=self.port, ready_timeout=30)
        self.controller.start()

    def stop(self):
        if self.controller:
            self.controller.stop()
            self.controller = None
