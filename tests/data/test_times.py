import datetime

import pandas as pd
import pytest
from helpers import features_of

from lensfm import LensfmError
from lensfm.data.splits import Split
from lensfm.data.tables import from_frame
from lensfm.data.times import read_times
from lensfm.features.holdout import Holdout

DAYS = [
    datetime.datetime(2024, 2, 1, tzinfo=datetime.UTC),
    datetime.datetime(2023, 12, 25, tzinfo=datetime.UTC),
]
SECONDS = [int(day.timestamp()) for day in DAYS]


def read(values, date_format=None):
    return read_times(
        from_frame(pd.DataFrame({"time": values}), "t").columns[0], date_format
    ).seconds.tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%Y%m%d",
        "%Y%m%d%H%M%S",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d.%m.%y",
        "%d-%b-%Y",
        "%d %B %Y",
        "%b %d, %Y",
    ],
)
def test_dates(spelling):
    assert read([day.strftime(spelling) for day in DAYS]) == SECONDS


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"]
)
def test_dates_with_a_time(spelling):
    later = [day + datetime.timedelta(hours=15) for day in DAYS]
    assert read([moment.strftime(spelling) for moment in later]) == [s + 54_000 for s in SECONDS]


def test_zones_units_and_types():
    assert read(["2024-02-01T02:00:00+02:00", "2023-12-25"]) == SECONDS
    assert read(pd.to_datetime(DAYS).tz_convert("Asia/Tokyo")) == SECONDS
    assert read([day.date() for day in DAYS]) == SECONDS
    assert read([f"{each}.25" for each in SECONDS]) == SECONDS
    for ticks in (1, 10**3, 10**6, 10**9):
        assert read([each * ticks for each in SECONDS]) == SECONDS
    for zone in (" -0400", " -04:00", "-04", " GMT-0400"):
        assert read([f"2024-01-31 20:00:00{zone}"]) == SECONDS[:1]
    assert read(["2024-02-01 00:00:00 UTC", "2023-12-25 00:00 GMT"]) == SECONDS
    assert read([45323], "spreadsheet") == read(["01/02/2024"], "%d/%m/%Y") == SECONDS[:1]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/03/2024"], "day-first or month-first"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "row 2.*is not a date"),
        (["2024-02-01", "yesterday"], "row 1.*is not a date"),
        (["2024-02-01", "2024-02-30"], "row 1.*is not a date"),
        ([1700000000, 1700000001, 1700000000000], "row 2.*another unit"),
        (["2024-06-01 03:00 BST"], "abbreviation, which is ambiguous"),
        (["6/13/2024 3:00 PM EST"], "abbreviation, which is ambiguous"),
        ([45323, 45324], "spreadsheet"),
        ([45323.25, 45324.5], "spreadsheet"),
    ],
)
def test_what_is_unclear_is_refused(values, message):
    with pytest.raises(LensfmError, match=message):
        read(values)


@pytest.mark.parametrize("date_format", ["month-first", "%m/%d/%Y", "%m/%d/%Y %H:%M"])
def test_the_order_of_day_and_month_can_be_stated(date_format):
    assert read(["12/1/2010 8:26"], date_format) == [1291191960]


MOMENTS = pd.Timestamp("2024-02-01 10:00") + pd.to_timedelta([300, 100, 200], "ms")


@pytest.mark.parametrize(
    "times",
    [
        MOMENTS,
        MOMENTS.astype(str),
        MOMENTS.strftime("%Y-%m-%dT%H:%M:%S.%f+02:00"),
        MOMENTS.as_unit("ms").astype("int64"),
        MOMENTS.as_unit("ms").astype("int64") / 1000,
        pd.Timestamp("2024-02-01") + pd.to_timedelta([3, 1, 2], "ns"),
    ],
)
def test_order_follows_fractions_of_a_second(times):
    events = pd.DataFrame({"user": 1, "item": list("cab"), "timestamp": times})
    for seed in range(5):
        holdout = Holdout.of(features_of(events), Split(method="last", seed=seed))
        assert holdout.parts.test.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t_dat", ["2024-02-01", "2023-12-25"]),
        ("eventdate", ["1 Feb 2024", "25 Dec 2023"]),
        ("showTime", SECONDS),
    ],
)
def test_the_one_column_of_dates_is_the_time(name, cells):
    events = pd.DataFrame({name: cells, "user": 1, "item": [1, 2], "order": SECONDS})
    assert features_of(events).ratings.timestamp.tolist() == SECONDS
    assert features_of(events.drop(columns=name)).ratings.timestamp is None
