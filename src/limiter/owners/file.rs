//! Owners on disk, for a process that has no Redis.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use redb::{Database, ReadableTable, TableDefinition};

use super::Claim;
use crate::types::lock;

/// A change that older files do not fit needs a new table, and must carry this one over.
const OWNERS: TableDefinition<'_, u128, &str> = TableDefinition::new("owners-1");
const CACHE_BYTES: usize = 16 << 20;

type DatabaseResult<T> = Result<T, Box<dyn Error>>;

pub(super) struct OwnersFile {
    path: PathBuf,
    database: Mutex<Option<Arc<Database>>>,
}

impl OwnersFile {
    pub(super) fn beside(state_file: &Path) -> Self {
        let mut path = std::path::absolute(state_file).unwrap_or_else(|_| state_file.into()).into_os_string();
        path.push(".owners");
        Self { path: path.into(), database: Mutex::default() }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.open().map(drop).map_err(|error| format!("{}: {error}", self.path.display()))
    }

    pub(super) async fn write(self: Arc<Self>, claims: Vec<Claim>) -> Result<(), String> {
        self.with(move |database| {
            let transaction = database.begin_write()?;
            let mut table = transaction.open_table(OWNERS)?;
            for (id, tenant) in claims {
                if table.get(id)?.is_none() {
                    table.insert(id, &*tenant)?;
                }
            }
            drop(table);
            Ok(transaction.commit()?)
        })
        .await
    }

    pub(super) async fn read(self: Arc<Self>, ids: Vec<u128>) -> Result<Vec<Option<String>>, String> {
        self.with(move |database| {
            let table = database.begin_read()?.open_table(OWNERS)?;
            ids.into_iter().map(|id| Ok(table.get(id)?.map(|tenant| tenant.value().to_owned()))).collect()
        })
        .await
    }

    async fn with<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Database) -> DatabaseResult<T> + Send + 'static,
    ) -> Result<T, String> {
        let blocking = move || {
            self.open().and_then(|database| work(&database)).map_err(|error| {
                // After an error of the disk, redb serves nothing until it is opened again.
                *lock(&self.database) = None;
                format!("{}: {error}", self.path.display())
            })
        };
        tokio::task::spawn_blocking(blocking).await.map_err(|error| error.to_string())?
    }

    fn open(&self) -> DatabaseResult<Arc<Database>> {
        let mut slot = lock(&self.database);
        if let Some(database) = &*slot {
            return Ok(database.clone());
        }
        // Later releases of redb read only this format.
        let database =
            Database::builder().set_cache_size(CACHE_BYTES).create_with_file_format_v3(true).create(&self.path)?;
        let transaction = database.begin_write()?;
        transaction.open_table(OWNERS)?;
        transaction.commit()?;
        Ok(slot.insert(Arc::new(database)).clone())
    }
}
