//! One adapter's objects. Its numbers and limits are shared by all processes of its host.

mod verbs;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cntr::Cntr;
use crate::context::Context;
use crate::cq::Cq;
use crate::mr::{Denial, Mr};
use crate::qp::Qp;
use crate::span::Span;
use crate::table::Table;
use crate::wqe::Sge;
use crate::{Node, limits};

/// A protection domain's number. Each object in the domain holds a reference.
pub type Pd = Rc<u32>;

/// There is one address handle for each protection domain and GID.
struct Ah {
    pd: Pd,
    node: Node,
    references: usize,
}

#[derive(Default)]
pub struct Adapter {
    pub qps: Table<Qp, { limits::QP }>,
    pub cqs: Table<Rc<Cq>, { limits::CQ }>,
    /// The adapters that have answered this one.
    pub responders: FxHashSet<Node>,

    pds: Table<Pd, { limits::PD }>,
    cntrs: Table<Rc<Cntr>, { limits::CNTR }>,
    mrs: Table<Mr, { limits::MR }>,
    /// How often each index of `mrs` has been used.
    generations: Vec<u32>,
    ahs: Table<Ah, { limits::AH }>,
    ah_numbers: FxHashMap<(u32, Node), u32>,
}

impl Adapter {
    /// Destroys what a context has left behind.
    pub fn forget(&mut self, context: &Context) {
        let id = context.id;
        self.qps.remove_all(id);
        self.cqs.remove_all(id);
        self.cntrs.remove_all(id);
        self.mrs.remove_all(id);
        self.ahs.remove_all(id);
        self.ah_numbers.retain(|_, &mut ahn| self.ahs.get(ahn).is_some());
        self.pds.remove_all(id);
    }

    pub fn ah_node(&self, pd: u32, ahn: u16) -> Option<Node> {
        self.ahs.get(ahn.into()).filter(|ah| *ah.pd == pd).map(|ah| ah.node)
    }

    pub fn ah_number(&self, pd: u32, node: Node) -> Option<u16> {
        self.ah_numbers.get(&(pd, node)).map(|&ahn| ahn as u16)
    }

    /// Returns the memory of `sge`, for a queue pair of `pd` that needs `access`.
    pub fn locate(&self, sge: Sge, pd: u32, access: u32) -> Result<Span, Denial> {
        self.mrs.get(sge.key % limits::MR).ok_or(Denial::Forbidden)?.locate(sge, pd, access)
    }
}
