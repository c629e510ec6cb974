"""What a comparison of distilgpt2 costs beside its calls, and its tokens beside a plain loop's."""

import statistics
from typing import Any

from _bench import BENCHENV, Scratch, report, scratch
from benchenv.model import records
from benchenv.store import journal

TRIES, TURNS = 3, 9
CASE = ("bench-pretrained", "-t", "transformers-cpu", "-b", "eager", "--only", "generation")
PLAIN_LOOP = """
import statistics, sys, time, torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, text = "distilbert/distilgpt2", sys.argv[1]
torch.set_num_threads(int(sys.argv[2]))
model = AutoModelForCausalLM.from_pretrained(name)
prompt = AutoTokenizer.from_pretrained(name)([text], return_tensors="pt").input_ids
rates = []
with torch.no_grad():
    for _ in range(5):
        tokens, cache, started = prompt, None, time.perf_counter()
        for _ in range(32):
            output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.past_key_values
        rates.append(32 / (time.perf_counter() - started))
print(statistics.median(rates[2:]))
"""
PROMPT = "The train to the coast leaves at seven, and the journey takes about three hours."


def timed_seconds(run: dict[str, Any]) -> float:
    rounds = (each for each in journal.read(run["folder"]) if isinstance(each, records.Timed))
    return sum(sum(arm.blocks) * arm.calls for each in rounds for arm in each.timings)


def cost(project: Scratch, title: str, *flags: str) -> None:
    for _ in range(TRIES):
        run = project.run(*CASE, "--against", "git:HEAD", *flags, codes=(0, 3, 5))
        wall, timed, (found,) = run["wall"], timed_seconds(run), run["comparisons"]
        what = f"{title}: {found['verdict']} after {found['rounds']} rounds"
        report(what, f"{wall:.0f} s / {timed:.1f} s = {wall / timed:.2f}", "3", wall <= 3 * timed)


def rate_over_a_plain_loop(project: Scratch) -> float:
    (result,) = project.run(*CASE, "--against", "none", "--rounds", "1")["results"]
    python = project.program("transformers-cpu", "python")
    plain = project.output(python, "-c", PLAIN_LOOP, PROMPT, str(result["threads"]))
    return float(result["metrics"]["throughput"]["value"]) / float(plain)


if __name__ == "__main__":
    with scratch() as project:
        project.copy_repository()
        project.commit()
        project.output(*BENCHENV, "run", *CASE, "--quick", "--locked")
        cost(project, "default")
        cost(project, "--rounds 3", "--rounds", "3")
        ratios = [rate_over_a_plain_loop(project) for _ in range(TURNS)]
        middle = statistics.median(ratios)
        found = f"{middle:.3f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        report("tokens a second over a plain loop's", found, "within 5%", abs(middle - 1) <= 0.05)
