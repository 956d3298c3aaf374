//! The change from one text to another, as a patch in Git's format.

use std::fmt::Write;

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices, group_diff_ops};

const CONTEXT_LINES: usize = 3;
/// The search holds up the connection, so with more lines than this between the first change and
/// the last, they are all replaced. A deadline would give each reader a patch of its own.
const MOST_COMPARED_LINES: usize = 100_000;

/// `old` is `None` for a new file. It returns `None` if nothing has changed.
pub(super) fn git_patch(path: &str, old: Option<&str>, new: &str) -> Option<String> {
    if old == Some(new) {
        return None;
    }
    let name = quoted(path);
    let mut patch = format!("diff --git {name} {name}\n");
    if old.is_none() {
        patch.push_str("new file mode 100644\n");
    }
    // A lone CR ends no line for Git.
    let before: Vec<&str> = old.unwrap_or_default().split_inclusive('\n').collect();
    let after: Vec<&str> = new.split_inclusive('\n').collect();
    let hunks = group_diff_ops(edits(&before, &after), CONTEXT_LINES);
    if !hunks.is_empty() {
        let tab = if name.contains(' ') { "\t" } else { "" };
        let label = format!("{name}{tab}");
        let old_label = old.map_or("/dev/null", |_| &label);
        patch.extend(["--- ", old_label, "\n+++ ", &label, "\n"]);
    }
    let mut growth = 0;
    for hunk in hunks {
        growth += write_hunk(&mut patch, &hunk, growth, &before, &after);
    }
    Some(patch)
}

fn edits(before: &[&str], after: &[&str]) -> Vec<DiffOp> {
    let is_same = |(old, new): &(&&str, &&str)| old == new;
    let head = before.iter().zip(after).take_while(is_same).count();
    let backwards = before[head..].iter().rev().zip(after[head..].iter().rev());
    let tail = backwards.take_while(is_same).count();
    let (old_len, new_len) = (before.len() - head - tail, after.len() - head - tail);
    if old_len + new_len <= MOST_COMPARED_LINES {
        return capture_diff_slices(Algorithm::Myers, before, after);
    }
    let equal = |old_index, new_index, len| DiffOp::Equal {
        old_index,
        new_index,
        len,
    };
    let replaced = DiffOp::Replace {
        old_index: head,
        old_len,
        new_index: head,
        new_len,
    };
    let end = equal(head + old_len, head + new_len, tail);
    vec![equal(0, 0, head), replaced, end]
}

/// `growth` is how many lines the earlier hunks have added. Returns how many this one adds.
fn write_hunk(
    patch: &mut String,
    hunk: &[DiffOp],
    growth: isize,
    before: &[&str],
    after: &[&str],
) -> isize {
    let old_len: usize = hunk.iter().map(|edit| edit.old_range().len()).sum();
    let new_len: usize = hunk.iter().map(|edit| edit.new_range().len()).sum();
    let mut old_ranges = hunk.iter().map(DiffOp::old_range);
    let old_start = old_ranges
        .find(|range| !range.is_empty())
        .map_or(0, |range| range.start);
    // An empty range is named by the line before it.
    let range = |start: usize, len: usize| format!("{},{len}", start + usize::from(len > 0));
    let new_range = range(old_start.saturating_add_signed(growth), new_len);
    let _ = writeln!(patch, "@@ -{} +{new_range} @@", range(old_start, old_len));
    for edit in hunk {
        let (tag, old, new) = edit.as_tag_tuple();
        if tag == DiffTag::Equal {
            write_lines(patch, ' ', &before[old]);
        } else {
            write_lines(patch, '-', &before[old]);
            write_lines(patch, '+', &after[new]);
        }
    }
    new_len as isize - old_len as isize
}

fn write_lines(patch: &mut String, sign: char, lines: &[&str]) {
    for line in lines {
        patch.push(sign);
        patch.push_str(line);
        if !line.ends_with('\n') {
            patch.push_str("\n\\ No newline at end of file\n");
        }
    }
}

/// As Git quotes a path, so that none can pass for further lines of the patch.
fn quoted(path: &str) -> String {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'"' && byte != b'\\';
    if path.bytes().all(is_plain) {
        return path.to_owned();
    }
    let mut text = String::from('"');
    for byte in path.bytes() {
        match byte {
            _ if is_plain(byte) => text.push(byte.into()),
            b'"' | b'\\' => text.extend(['\\', byte.into()]),
            7..=13 => text.extend(['\\', b"abtnvfr"[usize::from(byte - 7)].into()]),
            _ => drop(write!(text, "\\{byte:03o}")),
        }
    }
    text + "\""
}
