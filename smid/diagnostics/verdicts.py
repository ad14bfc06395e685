"""Turns what the workers found into results and verdicts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ..model.diagnosis import GpuDiagnosis, Past, Result
from ..model.findings import Verdict
from ..model.gpu import Gpu
from .levels import START
from .messages import Outcome, Trouble
from .speeds import Key, Speed, judge_speeds

_GRAVITY = (Verdict.FAULTY, Verdict.DEGRADED, Verdict.UNKNOWN, Verdict.HEALTHY)
_BAD = (Verdict.FAULTY, Verdict.DEGRADED)


def conclude(
    gpus: Sequence[Gpu], outcomes: Mapping[Key, Outcome], past: Past
) -> tuple[Verdict, str, tuple[GpuDiagnosis, ...]]:
    """The verdict, its summary, and each GPU's."""
    outcomes = {key: _against_siblings(key, outcomes) for key in outcomes}
    speeds = judge_speeds(outcomes, past)
    results = {key: _result(key.name, outcome, speeds.get(key)) for key, outcome in outcomes.items()}
    results = _without_bad_peers(results)
    if suspicion := _suspicion(outcomes):
        results = {key: replace(r, status=Verdict.UNKNOWN) if r.status in _BAD else r for key, r in results.items()}
    found = tuple(_gpu(gpu, [r for key, r in results.items() if key.gpu == gpu], suspicion) for gpu in gpus)
    verdict = _gravest(gpu.verdict for gpu in found)
    if verdict is Verdict.HEALTHY:
        return verdict, f"{len(found)} GPU{'s' * (len(found) > 1)} passed", found
    worst = [gpu for gpu in found if gpu.verdict is verdict]
    if len(worst) == len(found) != 1 and len({gpu.summary for gpu in worst}) == 1:
        return verdict, worst[0].summary, found
    return verdict, suspicion or "; ".join(f"{gpu.pci}: {gpu.summary}" for gpu in worst) or "no GPU to test", found


def _gravest(verdicts: Iterable[Verdict]) -> Verdict:
    seen = set(verdicts)
    return next((verdict for verdict in _GRAVITY if verdict in seen), Verdict.UNKNOWN)


def _against_siblings(key: Key, outcomes: Mapping[Key, Outcome]) -> Outcome:
    """SMs that are all wrong alike outvote nobody, but other GPUs of the model did the same sums."""
    own = outcomes[key]
    if own.signature is None:
        return own
    alike = (outcomes[other] for other in outcomes if (other.test, other.gpu.name) == (key.test, key.gpu.name))
    votes = Counter(other.signature for other in alike if other.signature and other.signature[0] == own.signature[0])
    if 2 * votes[own.signature] > votes.total():
        return own
    if 2 * max(votes.values()) > votes.total():
        return Outcome(Trouble.WRONG, "all its SMs' results differ from those of its siblings")
    return Outcome(Trouble.UNTESTED, "sibling GPUs disagree, and no majority says which is right")


def _result(name: str, outcome: Outcome, speed: Speed | None) -> Result:
    if trouble := outcome.trouble:
        other = Verdict.UNSUPPORTED if trouble is Trouble.UNSUPPORTED else Verdict.UNKNOWN
        return Result(name=name, status=Verdict.FAULTY if trouble.is_fault else other, summary=outcome.summary)
    result = Result(name=name, status=Verdict.HEALTHY, summary=outcome.summary)
    if speed is None:
        return result
    expected = speed.expected and _round(speed.expected)
    result = replace(result, measured=_round(speed.measured), expected=expected, unit=outcome.unit)
    if speed.slow:
        summary = f"slow: {result.measured:g} {result.unit}, against {expected:g} for {speed.source}"
        return replace(result, status=Verdict.DEGRADED, summary=summary)
    return result


def _round(value: float) -> float:
    return float(f"{value:.4g}")


def _without_bad_peers(results: Mapping[Key, Result]) -> dict[Key, Result]:
    """A copy to a GPU that is bad with all of its several peers says nothing of the sender."""
    links: dict[Gpu, list[bool]] = {}
    for key, result in results.items():
        if key.peer and result.status is not Verdict.UNSUPPORTED:
            links.setdefault(key.gpu, []).append(result.status in _BAD)
    bad = {gpu for gpu, found in links.items() if len(found) > 1 and all(found)}
    return {key: result for key, result in results.items() if key.gpu in bad or key.peer not in bad}


def _suspicion(outcomes: Mapping[Key, Outcome]) -> str:
    """Why the test is suspect: all of several GPUs first failed the same test, in the same way."""
    first: dict[Gpu, tuple[Key, Outcome]] = {}
    for key, outcome in outcomes.items():
        if outcome.trouble and outcome.trouble.is_fault:
            first.setdefault(key.gpu, (key, outcome))
    tested = {key.gpu for key in outcomes if key.test != START} | first.keys()
    ways = {(key.test, outcome.trouble) for key, outcome in first.values()}
    # One GPU's broken links fail a copy on every other, too.
    sound_link = any(key.peer and not outcome.trouble for key, outcome in outcomes.items())
    if len(first) < 2 or len(first) < len(tested) or len(ways) > 1:
        return ""
    key, outcome = next(iter(first.values()))
    if key.peer and sound_link:
        return ""
    return f"the test is suspect, since all {len(first)} GPUs failed {key.test} alike: {outcome.summary}"


def _gpu(gpu: Gpu, results: Sequence[Result], suspicion: str) -> GpuDiagnosis:
    verdict = _gravest(result.status for result in results)
    summary = "passed"
    if verdict is not Verdict.HEALTHY:
        worst = next(result for result in results if result.status is verdict)
        untested = worst.name == START and verdict is Verdict.UNKNOWN
        summary = suspicion or (worst.summary if untested else f"{worst.name}: {worst.summary}")
    tests = tuple(result for result in results if result.name != START or result.status is Verdict.FAULTY)
    return GpuDiagnosis(pci=gpu.pci, uuid=gpu.uuid, verdict=verdict, summary=summary, tests=tests)
