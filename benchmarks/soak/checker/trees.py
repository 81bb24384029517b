"""The purge of large trees takes all of a due thread, once, and nothing more of one that a visitor has revived."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from benchmarks.soak import terms
from benchmarks.soak.checker import Verdict


@dataclass
class _Expected:
    posts: int = terms.POSTS  # all that it has ever had
    reactions: int = terms.POSTS * terms.REACTIONS
    edits: Counter = field(default_factory=Counter)  # of each post
    revived_with: int | None = None  # the dependants that it had at that moment
    seen_in_part: bool = False

    @property
    def lost_some(self):
        return self.revived_with is not None and self.revived_with < self.posts + self.reactions


def kept(evidence):
    """What must hold at every moment."""
    threads, signalled, violations = evidence.visited[terms.TREES], defaultdict(list), []
    for name, post in evidence.receipts:
        signalled[name].append(post)
    replay = _replay(evidence)
    for number, expected in replay.items():
        posts = threads[number].posts if number in threads else []
        accounted = [*signalled[terms.post_deleted(number)], *(post.id for post in posts)]
        if not len(accounted) == len(set(accounted)) == expected.posts:
            found = f"{len(posts)} are left and {len(accounted) - len(posts)} were signalled"
            violations.append(f"thread {number} had {expected.posts} posts, of which {found}")
        violations += [
            f"post {post.id} has {post.updates} of its {expected.edits[post.id]} edits"
            for post in posts
            if post.updates != expected.edits[post.id]
        ]
        if expected.revived_with not in (None, size := sum(1 + post.reactions for post in posts)):
            violations.append(f"thread {number} was revived with {expected.revived_with} dependants, and has {size}")
    if (lasting := sum(not thread.visitor for thread in threads.values())) != terms.LASTING_THREADS:
        violations.append(f"{terms.LASTING_THREADS - lasting} threads that were never due are gone")
    halfway = sum(expected.lost_some for expected in replay.values())
    killed = sum(fault.kind == "kill" and fault.holder == terms.TREES for fault in evidence.faults)
    return Verdict(f"{len(replay):,} threads, {halfway} revived halfway, {killed} kills of their purge", violations)


def told(evidence):
    """Once the site has had time to finish: each thread that stays partly deleted has had one alert, and no other."""
    replay = _replay(evidence)
    texts = {alert["id"]: alert["text"] for alert in evidence.alerts if alert["task"] == terms.TREES}
    alerts = Counter(number for text in texts.values() if (number := terms.partly_deleted(text)))
    violations = [
        f"thread {number} is {'' if expected.lost_some else 'not '}partly deleted, and {alerts[number]} alerts say so"
        for number, expected in replay.items()
        if alerts[number] != expected.lost_some
    ]
    if not (in_part := sum(expected.seen_in_part for expected in replay.values())):
        violations.append("no visitor saw a thread partly deleted, so nothing shows that trees go in pages")
    return Verdict(f"{in_part} threads seen partly deleted, {alerts.total()} alerts", violations)


def _replay(evidence):
    threads = defaultdict(_Expected)
    for write in evidence.writes:
        if write.task != terms.TREES:
            continue
        expected = threads[write.row]
        match write.action:
            case "reply":
                expected.posts += 1
            case "react":
                expected.reactions += 1
            case "edit":
                expected.edits[write.seen] += 1
            case "withdraw":
                expected.revived_with = write.seen
        if write.action in ("reply", "react", "withdraw") and write.seen < expected.posts + expected.reactions:
            expected.seen_in_part = True
    return threads
