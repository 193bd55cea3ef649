//! The owners of stored objects, in one hash that never expires.

use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::Store;
use super::connection::{RedisTrouble, trouble};
use crate::limiter::owners::Claim;
use crate::types::lock;

impl Store {
    pub(in crate::limiter) async fn write_owners(&self, claims: &[Claim]) -> Result<(), RedisTrouble> {
        let writes = claims.iter().map(|(id, tenant)| {
            let mut command = redis::cmd("HSETNX");
            command.arg(self.address.key("owners")).arg(&id.to_be_bytes()[..]).arg(&**tenant);
            self.ask::<()>(command)
        });
        try_join_all(writes).await.map(drop)
    }

    pub(in crate::limiter) async fn read_owners(&self, ids: &[u128]) -> Result<Vec<Option<String>>, RedisTrouble> {
        let mut command = redis::cmd("HMGET");
        command.arg(self.address.key("owners"));
        ids.iter().for_each(|id| _ = command.arg(&id.to_be_bytes()[..]));
        self.ask(command).await
    }

    async fn ask<T: redis::FromRedisValue>(&self, command: redis::Cmd) -> Result<T, RedisTrouble> {
        let asking = async {
            loop {
                // A process that has just started has yet to connect.
                let (trip_ended, connection) = (self.trip_ended.notified(), lock(&self.connection).clone());
                match connection {
                    Some(mut connection) => return connection.run(&command).await.map_err(trouble),
                    None => trip_ended.await,
                }
            }
        };
        timeout(self.timeout, asking).await.map_err(|_| "Redis did not answer in time")?
    }
}
