from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.rules.words import activity


def test_a_task_with_jobs_rests_for_as_long_as_its_jobs_do():
    task = Task(name="job", for_each=list)
    state = State(name="job", first_seen=0.0, now=1000.0, cooldown_until=990.0, jobs_at=995.0, ready_at=1018.0)
    assert activity(task, state) == "Resting after its last run, for another 18 s."
