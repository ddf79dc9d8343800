"""The query and the response of POST /v1/series."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

Transform = Literal["none", "log_returns", "percent_log_returns"]
Separator = Literal["comma", "semicolon", "tab", "pipe", "space", "none"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Frequency = Literal["day", "week", "month", "quarter", "year"]
EmptyRows = Literal["missing", "skip"]
Order = Literal["oldest_first", "newest_first", "unsorted", "as_in_file"]
SkipReason = Literal[
    "title",
    "header",
    "empty",
    "comment",
    "footer",
    "requested",
    "other_series",
    "repeated_date",
    "no_price",
]

Name = Annotated[str, StringConstraints(min_length=1, max_length=300)]
Condition = Annotated[str, StringConstraints(max_length=600, pattern=r"^.+:")]
RowRanges = Annotated[
    str,
    StringConstraints(max_length=1000, pattern=r"^([0-9]{1,9}(-[0-9]{0,9})?(,|$))+$"),
]


class SeriesQuery(BaseModel):
    """What to take from the file, and the overrides for what would otherwise be detected."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    column: list[Name] = Field(
        default=[],
        max_length=100,
        description="A column's name or position, as `[name:]column[:transform]`. Repeat it for "
        "several. By default the adjusted close, else the close, else the only numeric column.",
    )
    transform: Transform | None = Field(
        default=None,
        description="For each column that has no transform of its own; with `model`, not for "
        "covariates. By default `none`, except for prices under a `model` of returns.",
    )
    model: str | None = Field(
        default=None,
        min_length=1,
        description="A built-in's name, or equations. The columns that it takes are found by their "
        "names, and `series` is an object with its variables' names.",
    )
    where: list[Condition] = Field(
        default=[],
        max_length=20,
        description="`COLUMN:VALUE`, to pick one series from a long table. Repeat it for several "
        "columns, or for several values of one.",
    )
    frequency: Frequency | None = Field(
        default=None, description="The rows to keep where years, quarters or months share a column."
    )
    order: Literal["oldest_first", "newest_first"] | None = Field(
        default=None, description="Which way the rows run, where no readable time tells."
    )
    index_column: Name | None = Field(
        default=None, description="The column of dates or labels, or `none` to keep file order."
    )
    date_order: DateOrder | None = Field(
        default=None, description="The order of day, month and year in dates such as 01/02/2024."
    )
    decimal: DecimalMark | None = Field(default=None, description="The decimal mark.")
    separator: Separator | None = Field(
        default=None, description="What separates the fields; `none` for a single column."
    )
    sheet: Name | None = Field(default=None, description="A workbook's sheet, by name or position.")
    header_row: int | None = Field(
        default=None, ge=0, le=1000, description="The row of column names, from 1; 0 for none."
    )
    skip_rows: RowRanges | None = Field(
        default=None, description="Rows to leave out, such as `7,20-25,900-`."
    )
    missing: list[Name] = Field(
        default=[], max_length=20, description="Further marks for a missing value, such as `-999`."
    )
    repeated_dates: Literal["refuse", "first", "last"] = Field(
        default="refuse", description="Which to keep of the rows that share a date."
    )
    empty_rows: EmptyRows | None = Field(
        default=None,
        description="Whether an empty row is a missing step, in a table with no index. `skip` also "
        "leaves out the weeks or months that a dated table skips.",
    )


class TakenColumn(BaseModel):
    """One column of the answer."""

    name: str = Field(description="Its key in `series`, when there are several.")
    column: str = Field(description="Its name in the file.")
    transform: Transform
    decimal: DecimalMark
    unit: str | None = Field(description="The currency or percent sign that was removed.")
    missing: int = Field(description="How many of its values are null.")


class SkippedRow(BaseModel):
    """A row of the file that gave no value."""

    row: int
    reason: SkipReason
    text: str


class ReadAs(BaseModel):
    """How the file was understood. Rows count from 1, as in a spreadsheet."""

    format: Literal["text", "xlsx"]
    encoding: str | None
    separator: Separator | None
    sheet: str | None
    header_row: int | None
    column: str | list[str] = Field(description="The file's name for each column taken.")
    transform: Transform | list[Transform]
    taken: list[TakenColumn]
    columns: list[str] = Field(description="The file's numeric columns, to choose from.")
    index_column: str | None
    date_format: str | None
    order: Order = Field(description="The order in the file. Dated rows come back oldest first.")
    rows: int = Field(description="The number of steps in `series`.")
    skipped_count: int
    skipped_rows: list[SkippedRow] = Field(description="Up to 100 for each reason.")
    notes: list[str] = Field(description="Assumptions worth checking.")


class SeriesResponse(BaseModel):
    """`series` and `index` go unchanged into the other requests."""

    series: list[float | None] | dict[str, list[float | None]]
    index: list[str] | None
    read_as: ReadAs
