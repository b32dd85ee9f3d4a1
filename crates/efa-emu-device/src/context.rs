//! An adapter that a process has opened.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, memfd_create};

use crate::admin::CONTEXT_MAGIC;
use crate::client::Client;
use crate::{Node, Result, errno};

/// The inode number of a context's file.
pub type ContextId = u64;

pub struct Context {
    pub id: ContextId,
    pub client: Rc<Client>,
    pub node: Node,
    /// Stands in for `/dev/infiniband/uverbsN`. libefa maps its rings from it.
    pub file: Rc<File>,
    /// The other end of the descriptor for asynchronous events, of which EFA has none.
    pub async_events: Option<OwnedFd>,
}

impl Context {
    pub fn construct(client: &Rc<Client>, adapter: u8) -> Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("efa-emu-uverbs", flags)?);
        file.set_len(rustix::param::page_size() as u64).map_err(errno)?;
        file.write_all_at(&[&CONTEXT_MAGIC[..], &[adapter]].concat(), 0).map_err(errno)?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self {
            id: fstat(&file)?.st_ino,
            client: client.clone(),
            node: Node::new(client.attr.host, adapter),
            file: Rc::new(file),
            async_events: None,
        })
    }
}
