"""The robustness report's sentences."""

from collections.abc import Sequence

from study.reporting.terms import Support
from study.robustness.capacity import FEWEST_IMAGES, Capacity, Difference
from study.robustness.curves import WORST
from study.robustness.report.spaces import Space
from study.robustness.terms import DEFAULT_REPEATS, AttackName
from study.words import counted, listed

ATTACKS = {"pgd": "PGD", "autoattack": "AutoAttack", WORST: "Worst case per image"}
NORMS = {"l2": "L2", "linf": "L∞"}
_AUTOATTACK_PARTS = "APGD-CE, targeted APGD, targeted FAB and Square"


def headline(capacity: Capacity) -> str:
    return f"the paper's claim is {capacity.standing}"


def evidence(capacity: Capacity) -> str:
    """Why the claim stands as it does, and what limits the comparison."""
    claim = capacity.claim
    if claim is None:
        return "It takes two widths to compare. Add some with --widths."
    narrow, wide = name_widths(claim.narrow), name_widths(claim.wide)
    sentences = []
    if claim.by_regime:
        narrow = f"the under-parameterized ({narrow})"
        wide = f"over-parameterized networks ({wide})"
    else:
        sentences.append(
            "These widths do not lie on both sides of the interpolation point, so the narrowest and"
            " the widest are compared."
        )
    if claim.overall.images < FEWEST_IMAGES:
        sentences.append(f"A comparison takes {FEWEST_IMAGES} test images.")
    elif claim.seeds == 1:
        sentences.append(
            f"Under attack, the mean error of {wide} is {claim.overall.wide:.1%}, and that of"
            f" {narrow} {claim.overall.narrow:.1%}."
        )
    else:
        relation = _relation(claim.overall)
        sentences.append(f"Under attack, the error of {wide} is {relation} that of {narrow}.")
        correct = f"{claim.among_correct.images:,} images that every network gets right"
        if claim.among_correct.images < FEWEST_IMAGES:
            sentences.append(f"The {correct} are too few to set clean accuracy aside.")
        else:
            sentences.append(
                f"On the {correct}, which sets clean accuracy aside, the wider networks' error is"
                f" {_relation(claim.among_correct)} the narrower ones'."
            )
    if claim.overall.hinges_on_failures or claim.among_correct.hinges_on_failures:
        sentences.append("The difference could be due to images on which the attack is unreliable.")
    if claim.seeds == 1:
        sentences.append(
            "One seed cannot tell a difference from luck: repeat the command with --repeats"
            f" {max(DEFAULT_REPEATS, 2 + max(row['repeat'] for row in capacity.rows))}."
        )
    if claim.left_out:
        sentences.append(f"Left out for having a single seed: {name_widths(claim.left_out)}.")
    return " ".join(sentences)


def seeds_note(capacity: Capacity) -> str:
    """What the figures per width rest on."""
    fewest, most = capacity.widths["seeds"].min(), capacity.widths["seeds"].max()
    if most == 1:
        return "Each width has one seed, and another may give quite other errors."
    return f"Errors are means of {most if fewest == most else f'{fewest} to {most}'} seeds."


def interpolation(capacity: Capacity) -> str:
    point = capacity.interpolation_point
    where = f"at {point:,.0f} parameters" if point else "not among these widths"
    text = f"The interpolation point is {where}."
    if borderline := capacity.borderline_widths:
        text += f" At {name_widths(borderline)}, some seeds fit the training set and others do not."
    return text


def reliability(capacity: Capacity) -> str:
    """How far the attacks, and so the measured errors, can be trusted."""
    worst = capacity.curves[(capacity.curves["attack"] == WORST) & (capacity.curves["epsilon"] > 0)]
    text = f"After mitigation, no indicator of attack failure fires at any of {len(worst)} points."
    if doubted := int((worst["unreliable_seeds"] > 0).sum()):
        text = (
            f"{doubted} of {len(worst)} points are unreliable: an indicator of attack failure still"
            " fires there, and the true error may be higher."
        )
    if AttackName.AUTOATTACK not in capacity.attacks:
        text += " Only PGD has run on every width; AutoAttack may break more images."
    if rejected := sum(row["rejected"] for row in capacity.rows):
        text += f" {counted(rejected, 'example')} from AutoAttack failed the check."
    return text


def methods(space: Space) -> str:
    """How a space was trained and attacked, as a paragraph for a paper."""
    row, manifest = space.capacity.rows[0], space.manifest
    data = manifest["data"][row["space"]]
    crop = suite = ""
    if pixels := row["crop"]:
        crops = f"random, flipped crops of {pixels} pixels"
        crop = f" Training used {crops}, and test images were resized."
    if AttackName.AUTOATTACK in space.capacity.attacks:
        suite = f", and with the standard AutoAttack ({_AUTOATTACK_PARTS})"
    versions = ", ".join(f"{name} {version}" for name, version in manifest["versions"].items())
    return (
        f"{space.name}: {row['network']} networks of"
        f" {name_widths(space.capacity.widths['width'].tolist())} were trained on"
        f" {row['train_images']:,} images of {data['name']} (fingerprint {data['fingerprint']}) for"
        f" {counted(row['epochs'], 'epoch')}, by Adam at {row['learning_rate']:g} in batches of"
        f" {row['batch_size']}, with {counted(manifest['settings']['repeats'], 'seed')} each.{crop}"
        f" {row['test_images']:,} test images in [0, 1] were attacked at {NORMS[row['norm']]}"
        f" budgets of {listed(f'{each:g}' for each in row['budgets'])}, with PGD (100 steps of"
        " 2.5ε/100 on the margin, on the cross-entropy and from a random start, keeping the best"
        f" iterate){suite}. Every example was checked again for its norm, range and label."
        f" Software: {versions}."
    )


def norm_name(capacity: Capacity) -> str:
    return NORMS[capacity.rows[0]["norm"]]


def name_widths(widths: Sequence[int]) -> str:
    return f"width{'s' if len(widths) > 1 else ''} {listed(map(str, widths))}"


def _relation(difference: Difference) -> str:
    relations = {Support.SUPPORTED: "below", Support.CONTRADICTED: "above"}
    return relations.get(difference.standing, "not clearly different from")
