"""Formats a training summary for the terminal and as a model card."""

import re
import shlex
from pathlib import Path
from typing import Any

CARD_MARKER = "Written by `roadword train`"


def format_summary(summary: dict[str, Any]) -> list[str]:
    """Return the lines that report `summary`, the result of `train_model`."""
    metrics, coefficients = summary["held_out"], summary.get("coefficients")
    width = max(map(len, ["Feature", *summary["features"]]))
    lines = [
        f"Model: {summary['model']}, {summary['bytes']:,} bytes. Goal: {summary['goal']}.",
        f"Examples: {summary['examples']:,}. Vehicles: {summary['vehicles']:,}. "
        f"Mean label: {summary['mean_label']:.3g}.",
        "",
        f"Held out, in {metrics['folds']} folds grouped by {metrics['grouped_by']}:",
        f"  AUC                {metrics['auc']:.4f}  (baseline: 0.5000)",
        f"  Average precision  {metrics['average_precision']:.4f}  (baseline: {summary['mean_label']:.4f})",
        f"  Log loss           {metrics['log_loss']:.4f}  (baseline: {metrics['constant_log_loss']:.4f})",
        "",
        f"{'Feature':{width}}  Permutation AUC drop{'  Coefficient' if coefficients else ''}",
    ]
    for name, importance in metrics["importance"].items():
        coefficient = f"  {coefficients[name]:+11.4g}" if coefficients else ""
        lines.append(f"{name:{width}}  {importance:z20.4f}{coefficient}")
    if coefficients:
        lines.append(f"{'Intercept':{width + 22}}  {summary['intercept']:+11.4g}")
    lines += ["", f"The ONNX scores match scikit-learn's to {summary['onnx_gap']:.0e}."]
    return list(map(_replace_unprintable, lines))


def format_card(summary: dict[str, Any]) -> str:
    """Return the Markdown model card for `summary`, the result of `train_model`."""
    name = Path(summary["output"]).name
    command = ["roadword", "train", *(file["name"] for file in summary["files"]), "-o", name]
    command += ["--model", summary["model"], "--features", ",".join(summary["features"])]
    command += ["--seed", str(summary["seed"])]
    title = re.sub(r"([\\`*<>\[\]&])", r"\\\1", _replace_unprintable(name))
    paragraphs = [
        f"# {title}",
        f"{CARD_MARKER} (Roadword {summary['version']}, scikit-learn {summary['scikit_learn']}).\n"
        'The score is the logit of "this report meets the goal".',
        _format_code_block(format_summary(summary)),
        "It was trained on these files, listed with their SHA-256:",
        _format_code_block([f"{file['sha256']}  {file['name']}" for file in summary["files"]]),
        f"This command rebuilds it from them, with SHA-256 `{summary['sha256']}`:",
        _format_code_block([shlex.join(command)]),
    ]
    return "\n\n".join(paragraphs) + "\n"


def _format_code_block(lines: list[str]) -> str:
    return "\n".join(f"    {_replace_unprintable(line)}".rstrip() for line in lines)


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
