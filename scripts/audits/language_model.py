"""A small language model on multiple-choice questions, under several prompts and option orders.

Is it miscalibrated, do its answers move with the prompt, and does a calibrator fitted on one kind
of question slip on others? It needs `pip install '.[language-model]'`, and downloads the model.
"""

import string
from importlib.util import find_spec
from typing import Any

import jax
import numpy as np
from _questions import TEMPLATES, from_file, generated
from _shared.claims import arguments, at_least, at_most, conclude, does_not_hold, panels, save
from numpy.typing import NDArray

import reliability_jax as rj

BATCH, MODEL = 32, "HuggingFaceTB/SmolLM2-135M-Instruct"


def letter_logits(name: str, prompts: list[str], choices: int) -> NDArray[Any]:
    """The logits of A, B, ... as the first token of the answer, `(prompts, choices)`."""
    import torch
    import transformers

    reads_first = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if reads_first else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    letters = [f" {letter}" for letter in string.ascii_uppercase[:choices]]
    tokens = [tokenizer.encode(letter, add_special_tokens=False)[-1] for letter in letters]
    if len(set(tokens)) < choices:
        raise SystemExit(f"{name} has no token of its own for each letter")
    parts = []
    for start in range(0, len(prompts), BATCH):
        batch = tokenizer(prompts[start : start + BATCH], padding=True, return_tensors="pt")
        last = batch.attention_mask.sum(1) - 1
        if reads_first:
            batch["decoder_input_ids"] = torch.full(
                (len(last), 1), model.config.decoder_start_token_id
            )
        with torch.inference_mode():
            logits = model(**batch).logits[torch.arange(len(last)), 0 if reads_first else last]
        parts.append(logits[:, tokens].numpy())
    return np.concatenate(parts)


def main() -> None:
    """Ask every question in every way, save the logits for the command, and score them."""
    options = arguments(
        __doc__,
        model={"default": MODEL, "help": "a name on Hugging Face, or a folder"},
        questions={"help": "a table of question, A, B, ..., answer and kind; by default generated"},
    )
    if not (find_spec("torch") and find_spec("transformers")):
        print("Not run: it needs pip install '.[language-model]'")
        return
    random, count = np.random.default_rng(options.seed), 60 if options.quick else 300
    try:
        questions = from_file(options.questions) if options.questions else generated(random, count)
    except (ValueError, OSError) as error:
        raise SystemExit(str(error)) from None
    is_first = np.array([question.kind == questions[0].kind for question in questions])
    if is_first.sum() < 50 or (~is_first).sum() < 10:
        raise SystemExit("50 questions of the first kind are needed, and 10 of other kinds")
    turns = range(len(questions[0].options))
    prompts = [q.prompt(form, turn) for q in questions for form in TEMPLATES for turn in turns]
    # (questions, templates, turns, letters), and the right letter of each.
    shape = len(questions), len(TEMPLATES), len(turns)
    logits = letter_logits(options.model, prompts, len(turns)).reshape(*shape, -1)
    number, _, turn = np.indices(shape)
    labels = (np.array([question.answer for question in questions])[number] + turn) % len(turns)
    picked = (logits.argmax(axis=-1) - turn) % len(turns)

    sets, folder = [], options.out / "language_model"
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("familiar", is_first), ("other", ~is_first)):
        z, y, groups = (
            logits[rows].reshape(-1, len(turns)),
            labels[rows].ravel(),
            number[rows].ravel(),
        )
        np.savez(folder / f"{name}.npz", logits=z, labels=y, question=groups)
        sets.append((rj.Categorical(logits=z), y, groups))
    (familiar, y, groups), other = sets
    result = rj.studies.score(jax.random.key(options.seed), familiar, y, groups=groups, test=other)
    command = "reliability-jax score familiar.npz --test other.npz --groups question"
    command += f" --seed {options.seed}"
    rj.report.write_report(result, folder, title=options.model, command=command)
    print(*(found["text"] for found in result.findings), sep="\n")

    figure, axes = panels(3)
    shown = (familiar, y), other[:2], (result.calibrator(other[0]).predictive, other[1])
    titles = (
        f"First kind ({questions[0].kind})",
        "Other kinds",
        "Other kinds, recalibrated on the first",
    )
    for pair, title, panel in zip(shown, titles, axes, strict=True):
        rj.report.reliability_diagram(*pair, ax=panel).set_title(title)
    save(figure, options.out, __file__)

    every = rj.Categorical(logits=logits.reshape(-1, len(turns)))
    confidence, correct = rj.metrics.top_label(every, labels.ravel())
    sure_and_wrong = (confidence > 0.8) & (correct == 0)
    # One prompt for each question, so that the rows are independent.
    once = rj.Categorical(logits=logits[:, 0, 0]), labels[:, 0, 0]
    chance = rj.metrics.calibration_test(jax.random.key(options.seed), *once).p_value
    ece = result["ece"].sel(model="given", treatment=result.recalibration, statistic="value")
    doubtful = [
        at_least("share of answers that are wrong with over 80%", sure_and_wrong.mean(), 0.01),
        at_least("recalibrated error, other kinds over first", ece.loc["test"] / ece.loc["ID"], 2),
    ]
    # The default model answers at chance, so its calibrator is flat, and suits any question.
    is_default = options.model == MODEL and not (options.questions or options.quick)
    conclude(
        [
            at_least("calibration error", rj.metrics.ece(every, labels.ravel()), 0.05),
            at_most("p-value of 'it is calibrated'", chance, 0.01),
            at_least(
                "answers that change with the template", (np.ptp(picked, axis=1) > 0).mean(), 0.05
            ),
            at_least(
                "answers that change with the order", (np.ptp(picked, axis=2) > 0).mean(), 0.05
            ),
            *(map(does_not_hold, doubtful) if is_default else doubtful),
        ]
    )


if __name__ == "__main__":
    main()
