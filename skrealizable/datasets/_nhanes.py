"""The NHANES body measurements: a health survey with real nonresponse."""

from importlib import resources

import numpy as np
from sklearn.utils import Bunch

DESCRIPTION = """\
Body measurements from the National Health and Nutrition Examination Survey of 2017-2018.

The rows are the 3,212 people aged 20 to 59 who were weighed and measured. Body fat comes from a
whole-body DXA scan, and 30% have no usable one. The scan was for ages 8 to 59. Pregnant women were
not eligible, and nobody over 204 kg or 196 cm could be scanned, so for some rows the probability
of being missing is 1. Masking a complete column where the scan is missing gives real nonresponse
with a known true mean.

Body fat is in percent, waist and height in cm, weight in kg and age in years; male is 0 or 1.

Source: Centers for Disease Control and Prevention, National Center for Health Statistics, as
compiled by Russell Poldrack's nhanes package. It is United States government data. The survey's
sampling weights are not applied, so the means describe this sample, not the US population.
"""


def load_nhanes_dxa() -> Bunch:
    """Load the body measurements of 3,212 adults, of whom 30% have no body scan.

    The data are from NHANES 2017-2018, by the National Center for Health Statistics of the US
    Centers for Disease Control and Prevention. They are unweighted.

    Returns
    -------
    Bunch
        `table` is a dict of columns for a DataFrame, with NaN for the survey's missing values.
        `missing` is a boolean mask of the rows with no scan. `complete`, of shape (3212, 2), has
        the log weight and height of every row, named by `feature_names`. `data` is `complete` with
        NaN in the `missing` rows. `DESCR` gives the eligibility criteria and the units.

    Examples
    --------
    >>> from skrealizable.datasets import load_nhanes_dxa
    >>> survey = load_nhanes_dxa()
    >>> list(survey.table), float(survey.missing.mean().round(2))
    (['body_fat', 'waist', 'weight', 'height', 'age', 'male'], 0.3)
    """
    with resources.as_file(resources.files(__package__) / "nhanes_dxa.csv.gz") as path:
        records = np.genfromtxt(path, delimiter=",", names=True)
    complete = np.c_[np.log(records["weight"]), records["height"]]
    is_missing = np.isnan(records["body_fat"])
    return Bunch(
        table={name: records[name].copy() for name in records.dtype.names or ()},
        missing=is_missing,
        complete=complete,
        data=np.where(is_missing[:, None], np.nan, complete),
        feature_names=["log_weight", "height"],
        DESCR=DESCRIPTION,
    )
