"""Fit each engine's constants to measured speeds, and write them and the tables of errors in docs/planner-accuracy.md.

    pip install numpy
    cargo build --release && python scripts/fit_engines.py && cargo build --release

`laminar plan` gives each measurement's terms. An engine's time is a sum of those terms times its constants, as in
`Constants::seconds`. The fit is of the logarithm of time, with a loss that forgives outliers. A constant's logarithm
is a sum of effects, each drawn toward zero: one common to all, and one each for the platform, the engine, the engine on
that platform, and the engine's old releases. Errors are those of a measurement that was left out of the whole fit.
"""

import argparse
import csv
import json
import re
import subprocess
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
ROOT = Path(__file__).resolve().parent.parent
START, END = "<!-- fit_engines.py: start -->", "<!-- fit_engines.py: end -->"
READS, PRODUCTS, STATE, MIXING, SERIAL = range(5)
# For each constant: its term, the part of the time that it adds to, what it is drawn toward on a GPU and for Laminar,
# whose card is measured by its own kernels, and how far its logarithm is expected to stray.
CONSTANTS = {
    "weights": ("weights_s", READS, 1.1, 1.0, 0.08),
    "unpack": ("unpack_s", READS, 1.0, 0.2, 1.0),
    "convert": ("convert_s", READS, 0.5, 0.2, 1.0),
    "products": ("products_s", PRODUCTS, 1.5, 1.0, 0.4),
    "scale": ("scale_s", PRODUCTS, 3.0, 0.2, 1.0),
    "experts": ("experts_s", PRODUCTS, 1.0, 0.2, 1.0),
    "state": ("state_s", STATE, 1.2, 1.0, 0.3),
    "mixing": ("mixing_s", MIXING, 3.0, 2.0, 0.7),
    "activations": ("activations_s", SERIAL, 1.0, 0.3, 1.0),
    "stage_s": ("stages", SERIAL, 3e-6, 2e-6, 0.7),
    "prompt_stage_s": ("prompt_stages", SERIAL, 2e-6, 1e-6, 1.0),
    "sample_s": ("sampled", SERIAL, 2e-5, 2e-5, 1.0),
    "reduce_s": ("reduces", SERIAL, 1e-5, 1.5e-5, 0.6),
}
TERMS, PARTS, PRIOR, OWN_PRIOR, SPREAD = (np.array(column) for column in zip(*CONSTANTS.values(), strict=True))
OF_PASS = {"weights_s", "unpack_s", "convert_s", "stages", "prompt_stages", "reduces"}
# An error of this size, as a logarithm, is ordinary. Far larger ones count less than their square.
NOISE = 0.08
# Measurements from before this year are of an engine's old releases, if it has later ones too.
CURRENT = 2025
FORMAT_KINDS = {"f16": "floats", "bf16": "floats", "fp8": "fp8", "int8": "int8", "nvfp4": "nvfp4", "mxfp4": "mxfp4"}

SERVER = {"prompt_rows": 8192, "mixed_rows": 8192, "sequences": 256, "splits_by_layer": False, "spreads_experts": True}
ONE_USER = SERVER | {"sequences": 1, "spreads_experts": False}
SAFETENSORS = ["floats", "grouped", "fp8", "int8", "nvfp4", "mxfp4"]
# What no measurement says of an engine: its limits on a pass, where it runs and what.
ENGINES: dict[str, dict[str, Any]] = {
    "typical": SERVER | {"platforms": [], "formats": []},
    "calm": ONE_USER | {"platforms": ["cuda"], "formats": ["floats", "fp8"]},
    "gpt-fast": ONE_USER | {"platforms": ["cuda", "rocm"], "formats": ["floats", "int8"]},
    "llama.cpp": ONE_USER | {"prompt_rows": 512, "mixed_rows": 512, "sequences": 32, "splits_by_layer": True,
                             "platforms": ["cuda", "rocm", "metal"], "formats": ["floats", "gguf", "mxfp4"]},
    "sglang": SERVER | {"platforms": ["cuda", "rocm"], "formats": SAFETENSORS},
    "tensorrt-llm": SERVER | {"platforms": ["cuda"], "formats": SAFETENSORS},
    "tt-metal": ONE_USER | {"sequences": 32, "platforms": ["tenstorrent"], "formats": ["floats", "fp8"]},
    "vllm": SERVER | {"platforms": ["cuda", "rocm"], "formats": SAFETENSORS},
    "laminar": ONE_USER | {"prompt_rows": 256, "mixed_rows": 64, "sequences": 16, "platforms": ["cpu"],
                           "formats": ["floats", "gguf", "grouped", "fp8", "nvfp4", "mxfp4"]},
}


@dataclass
class Row:
    engine: str
    platform: str
    name: str
    phase: str
    format: str
    tokens: float
    speed: float
    # For a pass of decode and for a prompt: its terms, its time that no constant multiplies, its roofline bound, and
    # how many of them the measured time covers.
    terms: list[list[float]]
    fixed: list[float]
    floors: list[float]
    counts: list[float]
    reach: dict[str, int]
    is_old: bool = False
    card: str = "local"


def row_of(engine: str, platform: str, name: str, phase: str, quant: str, speed: float, plan: dict[str, Any],
           generated: int) -> Row:
    serving = plan["serving"]
    batch, prompt = serving["batch"], serving["prompt"]
    tokens, counts = {
        "decode": (batch, [1.0, 0]),
        # On a live server, each answer also waits for the prompts of all the others.
        "live": (batch, [1.0, (batch - 1) / max(generated, 1)]),
        "prompt": (prompt, [0.0, 1]),
        "end_to_end": (batch * generated, [generated - 1.0, batch]),
    }[phase]
    # Prompts that arrive together share passes, and so share what a pass costs whatever its rows.
    together = min(batch, max(1, plan["engine"]["prompt_rows"] // prompt)) if phase == "end_to_end" else 1
    of_prompt = {term: value / together if term in OF_PASS else value for term, value in plan["prompt_terms"].items()}
    both = [plan["terms"], of_prompt]
    reach = {"experts": plan["memory"]["experts"] > 0, "batch": batch, "cards": serving["chips"],
             "position": max(serving["positions"][0][0], prompt)}
    return Row(engine, platform, name, phase, FORMAT_KINDS.get(quant, "gguf"), tokens, speed,
               [[terms[term] for term in TERMS] for terms in both],
               [terms["elementwise_s"] + terms["link_s"] for terms in both],
               [plan["cost"]["pass_s"], plan["prompt_s"]["floor"] / together], counts, reach)


def published(laminar: Path) -> list[Row]:
    with (ROOT / "scripts/published_speeds.csv").open(encoding="utf-8", newline="") as file:
        lines = list(csv.DictReader(file))
    still_measured = {line["engine"] for line in lines if int(line["year"]) >= CURRENT}
    rows = []
    for line in lines:
        prompt, generated = int(line["prompt"]), int(line["generated"])
        flags = {key: line[key] for key in ("card", "quant", "kv", "batch", "engine", "prompt")}
        flags |= {"tp": line["cards"], "position": prompt + generated // 2}
        command = [str(laminar), "plan", str(ROOT / f"tests/shapes/{line['model']}.json"), "--json"]
        command += [f"--{flag}={value}" for flag, value in flags.items()]
        plan = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        card = tomllib.loads((ROOT / f"crates/laminar-cost/cards/{line['card']}.toml").read_text(encoding="utf-8"))
        name = "{model} {quant}, {cards} x {card}, batch {batch}, {prompt} + {generated}, in {year}".format(**line)
        phase = "live" if line["live"] == "1" else line["phase"]
        speed = float(line["tokens_per_s"])
        rows.append(row_of(line["engine"], card["platform"], name, phase, line["quant"], speed, plan, generated))
        rows[-1].is_old = int(line["year"]) < CURRENT and line["engine"] in still_measured
        rows[-1].card = line["card"]
    return rows


def effects(engine: str, platform: str, is_old: bool = False) -> dict[str, float]:
    """The effects that make up a constant, each with how far it may stray beside the common one."""
    shared = {"common": 1.0, platform: 0.7}
    if engine == "typical":
        return shared
    return shared | {engine: 0.7, f"{engine} on {platform}": 0.5} | ({f"old {engine}": 0.7} if is_old else {})


class Fit:
    """Gauss-Newton steps, solved for one weight a measurement in place of one an effect and a constant."""

    def __init__(self, rows: list[Row], prior: Array) -> None:
        self.rows, self.prior = rows, np.log(prior)
        self.terms, self.fixed, self.floors, self.counts = (
            np.array([getattr(row, key) for row in rows], float) for key in ("terms", "fixed", "floors", "counts"))
        self.measured = np.log([row.tokens / row.speed for row in rows])
        self.kinship = np.array([self.kin(effects(row.engine, row.platform, row.is_old)) for row in rows])

    def kin(self, own: dict[str, float]) -> Array:
        """How much constants with these effects have in common with each measurement's."""
        others = (effects(row.engine, row.platform, row.is_old) for row in self.rows)
        return np.array([sum(size * other.get(name, 0) for name, size in own.items()) for other in others])

    def logarithms(self, kin: Array, pulls: Array) -> Array:
        return np.asarray(self.prior + kin @ pulls * SPREAD)

    def errors(self, logarithms: Array) -> tuple[Array, Array]:
        """The logarithm of each expected time over the measured one, and its slope in each constant's logarithm."""
        products = self.terms * np.exp(logarithms)[..., None, :]
        parts = np.stack([products[..., part == PARTS].sum(-1) + 1e-30 for part in range(5)], -1)
        matrices = np.hypot(parts[..., READS], parts[..., PRODUCTS])
        sequences = np.hypot(parts[..., STATE], parts[..., MIXING])
        each = matrices + sequences + parts[..., SERIAL] + self.fixed
        shares = parts / np.stack([matrices, matrices, sequences, sequences, parts[..., SERIAL]], -1)
        slopes = products * shares[..., PARTS] * ((each > self.floors) * self.counts)[..., None]
        seconds = (np.maximum(each, self.floors) * self.counts).sum(1)
        return np.log(seconds) - self.measured, slopes.sum(1) / seconds[:, None]

    def solve(self, left_out: Sequence[int] = ()) -> Array:
        count = len(self.rows)
        pulls = np.zeros((count, len(SPREAD)))
        for _ in range(40):
            logarithms = self.logarithms(self.kinship, pulls)
            errors, slopes = self.errors(logarithms)
            weights = ~np.isin(np.arange(count), left_out) / NOISE**2 / np.maximum(1, abs(errors) / NOISE)
            scaled = slopes * SPREAD
            system = self.kinship * (scaled @ scaled.T) * weights[:, None] + np.eye(count)
            solved = np.linalg.solve(system, weights * ((slopes * (logarithms - self.prior)).sum(1) - errors))
            pulls += 0.5 * (solved[:, None] * scaled - pulls)
        return pulls

    def error(self, index: int, kin: Array, pulls: Array) -> float:
        """The error in a measurement's speed."""
        return float(np.expm1(-self.errors(self.logarithms(kin, pulls))[0][index]))

    def left_out(self, index: int) -> list[float]:
        """That error by its own engine, and by the typical one."""
        pulls = self.solve([index])
        kins = self.kinship[index], self.kin(effects("typical", self.rows[index].platform))
        return [self.error(index, kin, pulls) for kin in kins]

    def card_left_out(self, card: str) -> list[float]:
        """The errors on a card that the fit has seen nothing of."""
        indices = [index for index, row in enumerate(self.rows) if row.card == card]
        pulls = self.solve(indices)
        return [self.error(index, self.kinship[index], pulls) for index in indices]


def toml_lines(values: dict[str, Any]) -> list[str]:
    return [f"{key} = {json.dumps(value)}" for key, value in values.items()]


def entry(name: str, fit: Fit, rows: Sequence[Row], errors: list[float]) -> str:
    pulls = fit.solve()

    def constants(platform: str) -> list[str]:
        values = np.exp(fit.logarithms(fit.kin(effects(name, platform)), pulls))
        return [f"{key} = {value:.3e}" for key, value in zip(CONSTANTS, values, strict=True)]

    # A speed that was expected too high is a time that was longer by as much. Few measurements get their extremes.
    shares = [0.05, 0.95] if len(errors) >= 20 else [0, 1]
    quick, slow = np.quantile(1 + np.array(errors), shares)
    sizes = [abs(error) for error in errors]
    platforms = sorted({row.platform for row in rows})
    usual = max(platforms, key=lambda platform: sum(row.platform == platform for row in rows))
    lines = ["[[engine]]", *toml_lines({
        "name": name, "measurements": len(errors), "error": [round(median(sizes), 4), round(max(sizes), 4)],
        "range": [round(min(quick, 1.0), 3), round(max(slow, 1.0), 3)], **ENGINES[name]}), *constants(usual)]
    for platform in ENGINES[name]["platforms"] or platforms:
        lines += [f"[engine.on.{platform}]", *constants(platform)] if platform != usual else []
    reach = {key: max(row.reach[key] for row in rows) for key in rows[0].reach}
    measured = {"platforms": platforms, "formats": sorted({row.format for row in rows}), **reach}
    return "\n".join([*lines, "[engine.measured]", *toml_lines(measured)])


def summary(name: str, errors: list[float]) -> str:
    far = sum(abs(error) > 0.4 for error in errors)
    return f"| {name} | {len(errors)} | {median(map(abs, errors)):.1%} | {max(errors, key=abs):+.0%} | {far} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--laminar", type=Path, default=ROOT / "target/release/laminar")
    rows = published(parser.parse_args().laminar)
    own_rows = [Row(**row) for row in json.loads((ROOT / "scripts/local_speeds.json").read_text(encoding="utf-8"))]
    fit, own_fit = Fit(rows, PRIOR), Fit(own_rows, OWN_PRIOR)
    errors, typical = zip(*map(fit.left_out, range(len(rows))), strict=True)

    entries = ["# Written by scripts/fit_engines.py."]
    table = ["| Engine | Measurements | Median error | Worst | Past 40% |", "|---|---|---|---|---|"]
    for name in ENGINES:
        if name == "laminar":
            its_fit, its_rows, found = own_fit, own_rows, [own_fit.left_out(i)[0] for i in range(len(own_rows))]
        elif name == "typical":
            its_fit, its_rows, found = fit, rows, list(typical)
        else:
            its_fit, its_rows = fit, [row for row in rows if row.engine == name]
            found = [error for row, error in zip(rows, errors, strict=True) if row.engine == name]
        entries.append(entry(name, its_fit, its_rows, found))
        table.append(summary(f"`{name}`", found))
    (ROOT / "crates/laminar-cost/src/engines/engines.toml").write_text("\n\n".join(entries) + "\n", encoding="utf-8")

    table.append(summary("**All published, each by its engine**", list(errors)))
    current = [error for row, error in zip(rows, errors, strict=True) if not row.is_old]
    unseen = [error for card in {row.card for row in rows} for error in fit.card_left_out(card)]
    table += [summary("The same without old releases", current), summary("All, with the whole card left out", unseen)]
    table += ["", "Every error past 40%:", ""]
    table += ["| Error | Engine | Measurement, with prompt + generated tokens | Phase | Tokens/s | Of the bound |",
              "|---|---|---|---|---|---|"]
    for error, row in sorted(zip(errors, rows, strict=True), key=lambda pair: -abs(pair[0])):
        of_bound = row.speed * float(np.dot(row.floors, row.counts)) / row.tokens
        line = f"| {error:+.0%} | {row.engine} | {row.name} | {row.phase.replace('_', ' ')} | {row.speed:.0f} |"
        table += [f"{line} {of_bound:.0%} |"] if abs(error) > 0.4 else []
    page = ROOT / "docs/planner-accuracy.md"
    before, after = re.split(f"{START}.*{END}", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text("\n".join([before + START, *table, END + after]), encoding="utf-8")
    print("\n".join(table))


if __name__ == "__main__":
    main()
