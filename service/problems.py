"""RFC 9457 problem details: the one shape of every error."""

from typing import Any


class Problem(Exception):
    """An error for the client. `members` are added to the body beside `code` and `detail`."""

    def __init__(self, status: int, code: str, detail: str, **members: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.members = members
