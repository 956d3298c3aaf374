//! The requests that we have sent and that are not answered yet.

use std::collections::BTreeMap;

/// Whoever removes a request from the table has the sole right to settle it. No id is used twice.
pub(crate) struct Pending<T> {
    next_id: u64,
    open: BTreeMap<u64, T>,
}

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self {
            next_id: 0,
            open: BTreeMap::new(),
        }
    }
}

impl<T> Pending<T> {
    /// Returns the id to send the request with.
    pub(crate) fn open(&mut self, request: T) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.open.insert(id, request);
        id
    }

    /// Removes the request that a response answers, by the JSON text of the response's id.
    pub(crate) fn take(&mut self, id_text: &str) -> Option<T> {
        self.remove(id_text.parse().ok()?)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        self.open.remove(&id)
    }

    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.open.get_mut(&id)
    }

    pub(crate) fn any(&self, is_it: impl Fn(&T) -> bool) -> bool {
        self.open.values().any(is_it)
    }

    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    /// Removes every request, oldest first. The result does not borrow the table, so a lock on the
    /// table can be released before they are settled.
    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.open).into_values()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_taken_once_and_its_id_is_not_used_again() {
        let mut pending = Pending::default();
        assert_eq!(["a", "b", "c"].map(|name| pending.open(name)), [0, 1, 2]);
        assert_eq!(pending.take("\"1\""), None);
        assert_eq!(pending.take("1"), Some("b"));
        assert_eq!(pending.take("1"), None);
        assert_eq!(pending.len(), 2);
        assert_eq!(pending.drain().collect::<Vec<_>>(), ["a", "c"]);
        assert_eq!(pending.open("d"), 3);
    }
}
