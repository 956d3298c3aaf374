//! A subscription's epoch as a C string.

use std::ffi::{CString, c_char};

use parking_lot::Mutex;

use super::boundary::c_string;
use crate::Epoch;

/// The current epoch, and each earlier one that was lent: C may keep those pointers for as long as
/// the subscription lives. It has its own lock, so any thread may ask while another is in a read.
pub(super) struct Epochs(Mutex<Strings>);

struct Strings {
    current: CString,
    is_lent: bool,
    earlier: Vec<CString>,
}

impl Epochs {
    pub(super) fn new(epoch: &Epoch) -> Self {
        Self(Mutex::new(Strings {
            current: c_string(epoch.as_str()),
            is_lent: false,
            earlier: Vec::new(),
        }))
    }

    #[cold]
    pub(super) fn set(&self, epoch: &Epoch) {
        let mut strings = self.0.lock();
        let previous = std::mem::replace(&mut strings.current, c_string(epoch.as_str()));
        if std::mem::take(&mut strings.is_lent) {
            strings.earlier.push(previous);
        }
    }

    pub(super) fn lend(&self) -> *const c_char {
        let mut strings = self.0.lock();
        strings.is_lent = true;
        strings.current.as_ptr()
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_pointer_outlasts_its_epoch() {
        let epochs = Epochs::new(&"first".into());
        let first = epochs.lend();
        epochs.set(&"never lent".into());
        epochs.set(&"third".into());
        // SAFETY: Both were lent by `epochs`, which is alive.
        let texts = [first, epochs.lend()].map(|text| unsafe { CStr::from_ptr(text) });
        assert_eq!(texts, [c"first", c"third"]);
        assert_eq!(epochs.0.lock().earlier.len(), 1);
    }
}
