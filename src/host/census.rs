//! Counts an owner's sessions and their sizes for its account.

use std::sync::Weak;

use crate::catalog::{Catalog, SessionInfo};
use crate::error::{Error, Result};
use crate::id::Owner;
use crate::session::{Census, Size, Sizes};

/// An account may outlive its host, and must not keep the store open.
pub(super) struct InCatalog(pub(super) Weak<dyn Catalog>);

impl Census for InCatalog {
    fn count(&self, owner: &Owner, known: &Sizes, is_thorough: bool) -> Result<Sizes> {
        let catalog = self.0.upgrade().ok_or(Error::Closed)?;
        let owned = catalog.owned_by(owner)?;
        let size = |info: &SessionInfo| Size {
            bytes: info.record_bytes,
            stamp: owned.get(&info.id).copied().flatten(),
        };
        // A list reads many of a bucket's heads at once.
        if known.is_empty() && !owned.is_empty() && catalog.is_remote() {
            let listed = catalog.list_of(Some(owner))?;
            return Ok((listed.iter().map(|info| (info.id.clone(), size(info)))).collect());
        }
        let mut sizes = Sizes::new();
        for (id, stamp) in &owned {
            let holds = |size: &&Size| stamp.map_or(!is_thorough, |_| size.stamp == *stamp);
            let found = match known.get(id).filter(holds) {
                Some(size) => Some(*size),
                None => match catalog.info(id) {
                    Ok(info) => (info.owner.as_ref() == Some(owner)).then(|| size(&info)),
                    Err(Error::UnknownSession) => None,
                    Err(error) => return Err(error),
                },
            };
            sizes.extend(found.map(|size| (id.clone(), size)));
        }
        Ok(sizes)
    }
}
