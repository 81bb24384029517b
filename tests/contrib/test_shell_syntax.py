"""A line from a crontab does what it did there, or is refused."""

import subprocess

import pytest
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured

from maintenance import run_now, task
from maintenance.contrib import commands, run_command

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def calls(monkeypatch):
    made = []
    monkeypatch.setattr(commands, "_call", lambda words, printed: made.append(words[1:]))
    return made


@pytest.mark.parametrize(
    "text",
    [
        *("~/out", "~", "~backup/out", "out=~/a"),
        *('"$TARGET"', '--end="${END}"', '"$(date)"', '"`date`"', '"$$"', '"\\\\$HOME"'),
        *(r"'\%Y'", r'"\%Y"', "%Y", "50%", "--format=%Y"),
        *("logs/*.csv", "log?.csv", "log[12].csv", "{a,b}.csv", "day{1..3}", "'my logs'/*"),
        *("# nightly; don't > touch", "#old"),
    ],
)
def test_what_only_cron_or_a_shell_understands_is_refused(calls, text):
    run_command(f"chatter {text}")
    (error,) = run_checks(tags=["maintenance"])
    assert (error.id, error.is_serious()) == ("maintenance.E014", True)
    result = run_now("command.chatter")
    assert (result.status, "separate argument" in result.error, calls) == ("failed", True, [])


@pytest.mark.parametrize(
    "text",
    [
        "'$HOME/a.csv' '~/a.csv' '# text' '*' '%Y' ''",
        r'a#b a~b "~/a" "#" "5$" "\$HOME" "a\b" "\"\\" "*"',
        r"--match=*.csv --out=~/a \%Y a\ b \; https://example.com/?a",
    ],
)
def test_other_words_arrive_as_a_shell_would_pass_them(calls, tmp_path, text):
    run_command(f"chatter {text}")
    run_now("command.chatter")
    by_shell = subprocess.check_output(["sh", "-c", rf"printf '%s\n' {text}"], cwd=tmp_path, text=True)
    assert (calls, run_checks(tags=["maintenance"])) == ([by_shell.splitlines()], [])


def test_separate_arguments_stay_literal(calls):
    arguments = ["$HOME", "~/a", "# text", r"\%Y", "%", "*", "a > b"]
    run_command("chatter", *arguments)
    run_now("command.chatter")
    assert calls == [arguments]


@pytest.mark.parametrize(
    "line",
    [
        "command -v django-admin >/dev/null && django-admin clearsessions",
        "test -f manage.py && ./manage.py clearsessions",
        "./manage.py dumpdata > backup.json",
        "sleep 30; django-admin clearsessions",
        "root /usr/bin/backup",
    ],
)
def test_a_pasted_line_gets_no_guess(line):
    for declare in (
        lambda: run_command(line),
        lambda: run_command(f"0 4 * * * {line}"),
        lambda: task(name="job", cron=f"0 4 * * * {line}")(lambda: None),
    ):
        with pytest.raises(ImproperlyConfigured) as raised:
            declare()
        advice = str(raised.value).rpartition(line)[2]
        assert [guess for guess in ("run_command(", "Did you mean", "Remove") if guess in advice] == []


@pytest.mark.parametrize("cron", ["0 0 3 * * monday", "0 0 3 * * ? tidy", "0 0 3 * * 5L", "TZ=UTC 0 3 * * * tidy"])
def test_no_schedule_is_suggested_unless_it_is_certain(cron):
    with pytest.raises(ImproperlyConfigured, match="is not a cron expression"):
        task(name="job", cron=cron)(lambda: None)
