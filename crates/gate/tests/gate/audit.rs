//! Every audit of these tests is done twice, with the same result: in memory, and with all that it remembers shelved at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use wardkey_verify::{Audit, Report, SpillStore};

#[derive(Default)]
struct Cramped(RefCell<HashMap<String, String>>);

impl SpillStore for Cramped {
    fn room(&self) -> usize {
        0
    }

    fn put(&self, key: &str, value: &str) -> io::Result<()> {
        self.0.borrow_mut().insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    fn get(&self, key: &str) -> io::Result<Option<String>> {
        Ok(self.0.borrow().get(key).cloned())
    }
}

pub(crate) fn audit(export: &str, kept: &str) -> Report {
    let [whole, shelved] =
        [None, Some(&Cramped::default() as &dyn SpillStore)].map(|spill_store| {
            Audit {
                kept,
                spill_store,
                ..Audit::default()
            }
            .run(export.as_bytes(), |_, _| ())
        });
    assert_eq!(whole.to_string(), shelved.to_string());
    whole
}
