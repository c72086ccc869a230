//! Recognises the rows in which a spreadsheet adds up its columns.

use csv::StringRecord;

use super::number::readings;

/// What spreadsheets and their users call such a row, in lower case.
const LABELS: [&str; 22] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sum",
    "total général",
    "total general",
    "total geral",
    "totale",
    "totaal",
    "totalt",
    "summe",
    "gesamt",
    "ergebnis",
    "gesamtergebnis",
    "suma",
    "итого",
    "合计",
    "总计",
    "合計",
    "합계",
];
/// No longer cell is a label, however it is decorated.
const MAX_LABEL_BYTES: usize = 40;

/// Follows the rows of one table.
pub struct TotalRows {
    /// The indexes of the columns that hold prompts.
    prompt_columns: Vec<usize>,
    counts: Vec<CountColumn>,
    /// The ordinary rows so far.
    rows: u64,
}

/// A column of token counts.
struct CountColumn {
    index: usize,
    sum: f64,
    sum_since_total: f64,
}

impl TotalRows {
    pub fn new(prompt_columns: Vec<usize>, count_columns: impl Iterator<Item = usize>) -> Self {
        let counts = count_columns.map(|index| CountColumn { index, sum: 0.0, sum_since_total: 0.0 });
        Self { prompt_columns, counts: counts.collect(), rows: 0 }
    }

    /// Takes the next row, and returns its label if it is a total. `ends_table` says whether no row follows.
    ///
    /// A total has a label, and otherwise only numbers. That is enough in the last row, if the label comes first.
    /// Any other must hold the sum of a column, and in the middle of a table its label must not be a prompt.
    pub fn label<'a>(
        &mut self,
        cells: &'a StringRecord,
        ends_table: impl FnOnce() -> bool,
    ) -> Option<&'a str> {
        let total = find_label(cells).filter(|&index| {
            let comes_first = cells.iter().take(index).all(|cell| cell.trim().is_empty());
            // Workloads also use this word for a summarization task.
            let is_unambiguous = comes_first && !cells[index].trim().eq_ignore_ascii_case("sum");
            match ends_table() {
                true => self.rows > 0 && (is_unambiguous || self.holds_sum(cells)),
                false => !self.prompt_columns.contains(&index) && self.holds_sum(cells),
            }
        });
        for column in &mut self.counts {
            if total.is_some() {
                column.sum_since_total = 0.0;
            } else if let Some(count) = count(cells, column.index) {
                column.sum += count;
                column.sum_since_total += count;
            }
        }
        self.rows += u64::from(total.is_none());
        total.map(|index| cells[index].trim())
    }

    fn holds_sum(&self, cells: &StringRecord) -> bool {
        let mut filled =
            self.counts.iter().filter_map(|column| Some((column, count(cells, column.index)?))).peekable();
        self.rows > 1
            && filled.peek().is_some()
            && filled.all(|(column, count)| count == column.sum || count == column.sum_since_total)
    }
}

/// The index of a row's label, if it has one, and one or more numbers, and nothing else.
fn find_label(cells: &StringRecord) -> Option<usize> {
    let is_label = |cell: &str| {
        let word = cell.trim_matches(|c: char| !c.is_alphanumeric());
        word.len() <= MAX_LABEL_BYTES
            && word.starts_with(char::is_alphabetic)
            && LABELS.contains(&word.to_lowercase().as_str())
    };
    let label = cells.iter().position(is_label)?;
    let mut others = cells
        .iter()
        .enumerate()
        .filter(|&(index, cell)| index != label && !cell.trim().is_empty())
        .peekable();
    (others.peek().is_some() && others.all(|(_, cell)| readings(cell) != [None; 2])).then_some(label)
}

/// The whole number in a cell. Of `1.000`, that is the larger reading.
fn count(cells: &StringRecord, index: usize) -> Option<f64> {
    let cell = cells.get(index)?;
    let plain = cell.parse::<u32>().ok().map(f64::from);
    plain.or_else(|| readings(cell).into_iter().flatten().filter(|it| it.fract() == 0.0).reduce(f64::max))
}
