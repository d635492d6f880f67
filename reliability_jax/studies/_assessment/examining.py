"""All that both reports find out about the one model that they speak of."""

from dataclasses import replace
from typing import NamedTuple

import xarray as xr

from reliability_jax.studies._assessment.confusion import confusion_matrices, swapped
from reliability_jax.studies._assessment.findings import Finding, Narrator
from reliability_jax.studies._assessment.moved import moved_columns
from reliability_jax.studies._assessment.slices import slice_figures, ways_of
from reliability_jax.studies._assessment.subject import Subject
from reliability_jax.studies._assessment.unlabelled import outlook, outlook_figures, without_labels
from reliability_jax.studies._assessment.weakest import weakest_slice


class Examination(NamedTuple):
    """Further figures, and the findings on the familiar rows and on those without labels."""

    figures: xr.Dataset
    familiar: list[Finding]
    unlabelled: list[Finding]

    def added_to(self, result: xr.Dataset) -> xr.Dataset:
        """With NaN for the domains and treatments that were not examined."""
        axes = {name: result[name].values for name in ("domain", "treatment")}
        axes = {name: labels for name, labels in axes.items() if name in self.figures.dims}
        empty = {"slice_rows": 0, "column_change": "", "output_change": ""}
        empty |= dict.fromkeys(("column_moved", "output_moved", "stuck"), False)
        return result.assign(self.figures.reindex(axes, fill_value=empty).data_vars)


def examine(tell: Narrator, subject: Subject) -> Examination:
    """It also gives the model's cells their `estimated_error`."""
    ways = ways_of(subject)
    figures = slice_figures(subject, ways).assign(confusion_matrices(subject).data_vars)
    if len(subject.inputs.columns):
        figures = figures.assign(moved_columns(subject.inputs, subject.domains).data_vars)
    outlooks = {domain.name: outlook(subject, domain) for domain in subject.shifted}
    if outlooks:
        figures = figures.assign(outlook_figures(subject, outlooks).data_vars)
    for domain in subject.shifted:
        shipped = given = outlooks[domain.name]
        if not subject.keeps_answers:
            given = outlook(replace(subject, recalibration="raw"), domain)
        for treatment, own in (("raw", given), (subject.recalibration, shipped)):
            tell.cells[domain.name, tell.method, treatment].figures["estimated_error"] = own.highest
    new = [domain for domain in subject.shifted if not domain.is_labelled]
    return Examination(
        figures,
        [*swapped(subject), weakest_slice(tell, subject, ways)],
        [without_labels(tell, each, outlooks[each.name], figures, len(new)) for each in new],
    )
