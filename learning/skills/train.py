"""`learn skill`: imitate, test, improve by trials, test again, and write the policy, a learning curve and a video."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from deploy.evaluation.output_directory import lock_output_directory
from hal.errors import BadInput
from hal.rig import load_rig
from learning.common.primitive_policy import PrimitivePolicy
from learning.common.progress import RemainingTimeEstimator, show_progress
from learning.common.summary import write_summary
from learning.skills.ball_in_cup import BallInCup
from learning.skills.blackjack import Blackjack
from learning.skills.darts import Darts
from learning.skills.environment import SkillEnvironment, check_rig
from learning.skills.learning_curve import plot_learning_curve
from learning.skills.paddling import Paddling
from learning.skills.skill import Skill, run_test_episode
from learning.skills.table_tennis import TableTennis
from learning.skills.trial_log import TrialLogEntry, TrialLogHeader, append_trial, open_trial_log
from learning.skills.video import record_video
from learning.skills.workers import SkillWorkers, start_skill_workers
from sim.tasks.base import TaskResult, TaskStatus

IMITATION_TOLERANCE = 1e-4  # for the rounding of an imitated action on another processor
SKILLS: dict[str, type[Skill]] = {skill.name: skill for skill in (Paddling, BallInCup, Darts, Blackjack, TableTennis)}


def train_skill(
    name: str, output_directory: Path, *, episodes: int | None, resume: bool, worker_count: int | None, **options: Any
) -> dict[str, Any]:
    """Train the skill `name`, and return the contents of summary.json. `worker_count` does not affect the results.

    `options` has rig, method, seed and trials. None selects the default, or the saved value when resuming.
    """
    start_time, name = time.monotonic(), name.lower().replace("_", "-")
    header, explicit_fields = _build_header(name, options)
    with lock_output_directory(output_directory, activity="training"), ExitStack() as stack:
        header, entries = open_trial_log(output_directory, header, explicit_fields, resume=resume)
        workers = stack.enter_context(start_skill_workers(header.rig, worker_count))
        skill = SKILLS[name](SkillEnvironment(header.rig), header.method, header.seed)
        imitated_policy = skill.build_policy()
        replay_trials(skill, entries, output_directory)
        test_count = episodes or skill.test_episode_count
        imitation_count = min(test_count, skill.imitation_test_episode_count) if header.trials else 0
        estimator = RemainingTimeEstimator(
            {"imitation": imitation_count, "trials": header.trials - len(entries), "test": test_count}
        )

        def test_policy(policy: PrimitivePolicy, episode_count: int, title: str) -> list[TaskResult]:
            run_episode = partial(run_test_episode, policy, header.seed)
            results = workers.submit_episodes(run_episode, range(episode_count), skill.test_episodes_per_job)
            return _collect_results(results, episode_count, title, estimator)

        imitation_results = test_policy(imitated_policy, imitation_count, "imitation")
        successes = _run_trials(skill, workers, output_directory, header, entries, estimator)
        policy, policy_path = skill.build_policy(), output_directory / f"{name}.onnx"
        metadata = {"method": header.method, "seed": header.seed, "trials": len(successes)}
        policy.write_file(policy_path, header.rig, {"command": f"learn skill {name}"} | metadata)
        wait_for_video = workers.submit_job(
            partial(record_video, policy_path, header.rig, skill.video_episode_count, policy_path.with_suffix(".mp4"))
        )
        results = test_policy(policy, test_count, "test")
        skill.measure_metrics(workers)
        summary = {
            "skill": name,
            **metadata,
            "imitation_success_rate": _compute_success_rate(imitation_results or results),
            "success_rate": _compute_success_rate(results),
            "test_episodes": test_count,
            **skill.metrics,
        }
        if points := [result.points for result in results if result.points is not None]:
            summary |= {"mean_points": float(np.mean(points)), "least_points": min(points)}
        plot_learning_curve(summary, successes, output_directory / "curve.png")
        wait_for_video()
        summary |= {"wall_s": round(time.monotonic() - start_time, 1), "policy": str(policy_path)}
        write_summary(output_directory, summary)
        return summary


def _build_header(name: str, options: dict[str, Any]) -> tuple[TrialLogHeader, list[str]]:
    """Return the header, and the names of the fields that the user set explicitly."""
    if name not in SKILLS:
        raise BadInput(f"unknown skill {name}; expected one of {', '.join(SKILLS)}")
    trial_counts = SKILLS[name].trial_counts
    default_method = next(iter(trial_counts))
    explicit_options = {key: value for key, value in options.items() if value is not None}
    if (method := explicit_options.get("method", default_method)) not in trial_counts:
        raise BadInput(f"skill {name} has no --method {method}; expected one of {', '.join(trial_counts)}")
    if explicit_options.get("trials") and not trial_counts[method]:
        raise BadInput(f"skill {name} is only imitated, so it takes no --trials; got {explicit_options['trials']}")
    rig = load_rig(explicit_options.get("rig", "wam"))
    check_rig(rig)
    header = TrialLogHeader(
        skill=name,
        method=method,
        seed=explicit_options.get("seed", 0),
        trials=explicit_options.get("trials", trial_counts[method]),
        rig=rig,
        stops_early="trials" not in explicit_options and method == default_method,
    )
    return header, ["skill", *explicit_options]


def replay_trials(skill: Skill, entries: list[TrialLogEntry], output_directory: Path) -> None:
    """Pass saved trials to the learner. They are offsets, so they are valid only for the same imitated movement."""
    try:
        for entry in entries:
            action = skill.compute_imitated_action(entry.context)
            if not np.allclose(entry.imitated_action, action, rtol=0, atol=IMITATION_TOLERANCE):
                raise ValueError("its demonstration is another movement than this release generates")
            skill.update_policy(entry.trial)
    except (ValueError, LookupError) as error:
        raise BadInput(
            f"cannot resume the run in {output_directory} ({error}); start again with another --out"
        ) from error


def _run_trials(
    skill: Skill,
    workers: SkillWorkers,
    output_directory: Path,
    header: TrialLogHeader,
    entries: list[TrialLogEntry],
    estimator: RemainingTimeEstimator,
) -> list[bool]:
    """Run the trials that follow `entries`. Return whether each trial of the whole run succeeded."""
    successes = [entry.is_success for entry in entries]
    with show_progress("trials", estimator) as report_progress:
        while len(successes) < header.trials and not (header.stops_early and skill.has_learned):
            batch_size = min(skill.count_independent_trials(), header.trials - len(successes))
            batch_workers = workers if batch_size > 1 else SkillWorkers(header.rig)
            # The whole batch must end before the first update, which would change the skill of the waiting trials.
            for trial, is_success in list(batch_workers.submit_episodes(skill.run_trial, range(batch_size))):
                skill.update_policy(trial)
                successes.append(is_success)
                imitated_action = skill.compute_imitated_action(trial.context).tolist()
                append_trial(output_directory, trial, imitated_action, is_success=is_success)
                fraction = (len(successes) - len(entries)) / (header.trials - len(entries))
                report_progress(fraction, f"{len(successes)} trials, {np.mean(successes[-20:]):.0%} succeed")
    return successes


def _collect_results(
    pending_results: Iterator[TaskResult], episode_count: int, title: str, estimator: RemainingTimeEstimator
) -> list[TaskResult]:
    """Wait for `pending_results` while displaying the progress, and return them."""
    results = []
    with show_progress(title, estimator) as report_progress:
        for result in pending_results:
            results.append(result)
            report_progress(len(results) / episode_count, f"{_compute_success_rate(results):.0%} succeed")
    return results


def _compute_success_rate(results: list[TaskResult]) -> float:
    return sum(result.status is TaskStatus.SUCCESS for result in results) / len(results)
