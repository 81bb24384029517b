from maintenance.rules.activity import describe
from maintenance.rules.health import HealthContext
from maintenance.rules.options import Task
from maintenance.rules.state import State


def test_a_task_with_jobs_rests_for_as_long_as_its_jobs_do():
    task = Task(name="job", for_each=list)
    state = State(name="job", first_seen=0.0, now=1000.0, cooldown_until=990.0, jobs_at=995.0, ready_at=1018.0)
    said = describe(task, state, HealthContext())
    assert said == "It is taking its usual break between runs. It can run again in 18 s."
