//! The page's search: a few matches from each of many sessions, or many from one.

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde_json::{Value, json};

use super::gateway::Gateway;
use crate::error::{Error, Result};
use crate::host::{Match, Search};

const MOST_MATCHES: usize = 60;
const FEW_MATCHES: usize = 3;
/// Of a search in one session.
const MANY_MATCHES: usize = 500;

impl Gateway {
    pub(super) fn search(&self, params: &Value) -> Result<Value> {
        let text = params["text"].as_str();
        let mut search =
            Search::new(text.ok_or_else(|| Error::invalid("`text` must be a string"))?);
        search.session = params["sessionId"].as_str().map(str::parse).transpose()?;
        search.is_rendered = true;
        let (most, most_each) = match search.session {
            Some(_) => (MANY_MATCHES, usize::MAX),
            None => (MOST_MATCHES, FEW_MATCHES),
        };
        let (mut matches, mut counts, mut is_cut) = (Vec::new(), HashMap::new(), false);
        let keep = |found: Match| {
            let count = counts.get(&found.session).map_or(1, |count| count + 1);
            if count <= most_each {
                is_cut = matches.len() == most;
                if is_cut {
                    return ControlFlow::Break(());
                }
                let (line, range) = (&found.line, found.range);
                let parts = [
                    line.get(..range.start),
                    line.get(range.clone()),
                    line.get(range.end..),
                ];
                matches.push(json!({"sessionId": found.session, "offset": found.offset, "ts": found.ts, "source": found.source, "line": parts}));
            }
            counts.insert(found.session, count);
            ControlFlow::Continue(())
        };
        self.host().search(&search, keep, |_, _| {})?;
        let mut sessions = json!({});
        for (id, count) in counts {
            // It may have been removed meanwhile.
            let mut entry = self.describe(&id).unwrap_or_default();
            entry["more"] = count.saturating_sub(most_each).into();
            sessions[id.to_string()] = entry;
        }
        for found in &mut matches {
            found["title"] = sessions[found["sessionId"].as_str().unwrap_or("")]["title"].clone();
        }
        Ok(json!({"isCut": is_cut, "matches": matches, "sessions": sessions}))
    }
}
