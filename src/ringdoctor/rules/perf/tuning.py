"""What `--tune` tried, and what it kept."""

from collections.abc import Iterator
from statistics import median

from ringdoctor.model.bench import Bench, Trial
from ringdoctor.model.findings import NotChecked, Table
from ringdoctor.model.names import count
from ringdoctor.model.units import figure, rate_text, size_text
from ringdoctor.rules.context import Result


def _span(rates: list[float]) -> str:
    if not rates:
        return "-"
    return f"{figure(median(rates) / 1e9)} ({figure(min(rates) / 1e9)} to {figure(max(rates) / 1e9)})"


def _row(trial: Trial) -> list[str]:
    names = " ".join(f"{name}={value}" for name, value in trial.variables.items())
    passed_over = trial.outcome == "no gain" and not trial.rates
    outcome = "not repeated" if passed_over else trial.outcome
    return [names, figure(trial.first / 1e9), _span(trial.rates), _span(trial.against), outcome]


def judge(bench: Bench) -> Iterator[Result]:
    """Report the candidates that `--tune` tried, its gain, and those that it had no time for."""
    tuning = bench.tuning
    if tuning is None:
        return
    title = (
        f"Tuning over {tuning.network} at {size_text(tuning.size)} (GB/s; "
        f"{figure(tuning.start / 1e9)} before)"
    )
    if tuning.trials:
        columns = ["candidate", "first run", "repeats", "without it", "result"]
        yield Table(title, columns, list(map(_row, tuning.trials)))
    if kept := [t for t in tuning.trials if t.outcome == "kept" and t.rates and any(t.against)]:
        before, after = median(kept[0].against), median(kept[-1].rates)
        yield (
            f"Tuning raised bus bandwidth from {rate_text(before)} to {rate_text(after)}. The other figures "
            "are from before it. Threads and channels take CPU and GPU time from the job, so compare its "
            "step time too. After --save FILE, `env` and `run` take the result with --tuned FILE."
        )
    elif tuning.trials:
        yield "Tuning found no gain beyond the noise, and changes nothing."
    if left := len(tuning.untried) + sum(trial.outcome == "out of time" for trial in tuning.trials):
        why = (
            "the time ran out. Raise --tune-seconds"
            if tuning.start
            else "the collective failed as configured"
        )
        yield NotChecked(f"{count(left, 'candidate')} for tuning", why)
