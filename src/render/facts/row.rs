//! A labelled line.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowStyle {
    Plain,
    /// It says what was not checked.
    Doubt,
    /// It goes on from the row before, and has no label.
    Continued,
    /// It is there to be pasted, and is never wrapped.
    Command,
}

#[derive(Clone)]
pub struct Row {
    pub label: &'static str,
    pub value: String,
    pub style: RowStyle,
}

impl Row {
    pub fn new(label: &'static str, value: impl Into<String>) -> Row {
        Row {
            label,
            value: value.into(),
            style: RowStyle::Plain,
        }
    }
}

/// A list of rows that leaves out those with nothing to say.
#[derive(Default)]
pub struct Rows {
    pub list: Vec<Row>,
}

impl Rows {
    pub fn add(&mut self, label: &'static str, value: impl Into<String>) {
        self.add_styled(RowStyle::Plain, label, value);
    }

    pub fn add_styled(&mut self, style: RowStyle, label: &'static str, value: impl Into<String>) {
        let value = value.into();
        if !value.is_empty() {
            self.list.push(Row {
                label,
                value,
                style,
            });
        }
    }

    /// Ends a list of `total` rows, of which at most `most` were added.
    pub fn add_left_out(
        &mut self,
        style: RowStyle,
        label: &'static str,
        total: usize,
        most: usize,
    ) {
        if total > most {
            let words = format!("and {} more (--all shows them)", total - most);
            self.add_styled(style, label, words);
        }
    }

    pub fn add_some(&mut self, label: &'static str, value: Option<String>) {
        self.add(label, value.unwrap_or_default());
    }
}

/// Rows as plain text, in two columns.
pub fn columns(rows: &[Row]) -> String {
    let width = rows.iter().map(|row| row.label.len()).max().unwrap_or(0);
    let mut text = String::new();
    for Row { label, value, .. } in rows {
        text += &format!("{label:width$}  {value}\n");
    }
    text
}
