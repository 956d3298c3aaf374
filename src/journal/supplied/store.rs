//! Finds sessions in a supplied store.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::connection::Connection;
use super::deletion::finish_deletion;
use super::folder::{Handle, Place};
use crate::id::SessionId;
use crate::journal::backend::traits::{Backend, Folder};

pub(crate) struct Supplied {
    connection: Arc<Connection>,
    is_writable: bool,
}

impl Supplied {
    /// A segment is read whole, so this is the most that one record costs to read or to keep.
    pub(crate) const LARGEST_SEGMENT: usize = 1 << 20;

    pub(crate) fn new(store: Box<dyn crate::store::Store>, is_writable: bool) -> Self {
        Self {
            connection: Connection::new(store),
            is_writable,
        }
    }
}

impl Backend for Supplied {
    fn ids(&self) -> io::Result<Vec<SessionId>> {
        self.connection.sessions()
    }

    fn open(&self, id: &SessionId) -> io::Result<Box<dyn Folder>> {
        let listing = self.connection.list(id)?;
        if listing.is_deleted()
            && self.is_writable
            && let Ok(Some(lock)) = self.connection.lock(id)
        {
            // The session is gone whether or not this succeeds.
            drop(finish_deletion(&lock, &listing));
        }
        let place = Place {
            session: id.clone(),
            generation: listing.current().ok_or(ErrorKind::NotFound)?,
        };
        Ok(Box::new(Handle::new(&self.connection, Some(place))))
    }

    fn draft(&self) -> io::Result<Box<dyn Folder>> {
        Ok(Box::new(Handle::new(&self.connection, None)))
    }
}
