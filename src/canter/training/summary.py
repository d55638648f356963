"""What a run says of itself before it trains."""

import jax
import psutil

from canter import devices
from canter.agents.registry import name_of
from canter.training.config import Config
from canter.training.plan import Plan
from canter.training.suitability import show_bytes


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def headline(config: Config) -> str:
    seeds = config.run.seed_range
    which = f"seed {seeds[0]}" if len(seeds) == 1 else f"each of seeds {seeds[0]} to {seeds[-1]}"
    algorithm = name_of(type(config.algorithm))
    steps = f"{config.run.steps:,}{' gradient' * config.algorithm.offline} steps"
    return f"{algorithm} on {config.source}: {steps} for {which}"


def describe(plan: Plan) -> list[str]:
    spec, count = plan.environment.spec, plan.agent.env_count
    workers = f", with {_count(plan.workers, 'worker process')}"
    place = workers if plan.workers else plan.environment.placement
    device = jax.local_devices()[0]
    cores = f"CPU, {_count(devices.core_count(), 'core')}"
    sharing = f"{_count(plan.threads, 'seed')} at a time"
    sharing += f" on {plan.lanes.count} of them" if plan.lanes.count > 1 else ""
    sharing += " in one batch" if plan.gang else ""
    used = max(plan.places, plan.lanes.split)
    sharing += f", {'split ' * (plan.lanes.split > 1)}over {used} devices" if used > 1 else ""
    process = show_bytes(psutil.Process().memory_info().rss)
    use = "only to evaluate" if plan.agent.settings.offline else f"{count} side by side{place}"
    lines = {
        "environment": f"{plan.environment.kind}, {use}",
        "observation": spec.describe_observations(),
        "action": f"{spec.action}{', masked' if spec.masked else ''}",
        "network": plan.agent.describe(plan.program.like.agent),
        "devices": f"{cores if devices.on_cpu() else device.device_kind}; {sharing}",
        "memory": f"{show_bytes(plan.bytes)} for training, beside {process} for the program",
    }
    if plan.start:
        lines["starts from"] = str(plan.start)
    if plan.demos:
        episodes = plan.demos.layout.size - (steps := len(plan.demos.steps))
        lines["demos"] = f"{_count(episodes, 'episode')}, {_count(steps, 'step')}"
    return [f"  {name:<12} {text}" for name, text in lines.items()]
