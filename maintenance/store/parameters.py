"""The stored parameters of a form's job."""

from maintenance.models import Control
from maintenance.store import database


@database.retry_on_conflict
def replace(job: str, old: str | None, new: str) -> None:
    """Store the parameters in another format, unless someone has started the job again since `old` was read."""
    database.rows(Control).filter(name=job, subject=old).update(subject=new)
