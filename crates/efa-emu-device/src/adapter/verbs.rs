//! The commands that create, change and destroy an adapter's objects.

use std::rc::Rc;

use rustix::io::Errno;
use serde_json::{Value, json};

use super::{Adapter, Ah};
use crate::admin::{Memory, Verb};
use crate::client::Fds;
use crate::cntr::Cntr;
use crate::context::Context;
use crate::cq::Cq;
use crate::mr::Mr;
use crate::qp::Qp;
use crate::wqe::LKEY_BITS;
use crate::{Node, Result, ensure, limits};

fn is_shared<T>(object: &Rc<T>) -> bool {
    Rc::strong_count(object) > 1
}

impl Adapter {
    pub fn execute(&mut self, context: &Context, verb: Verb, fds: &mut Fds) -> Result<Value> {
        let id = context.id;
        Ok(match verb {
            Verb::PdAlloc => json!(self.pds.insert(id, |pdn| Ok(Rc::new(pdn)))?),
            Verb::PdRelease(pd) => json!(self.pds.remove(id, pd, is_shared).map(drop)?),
            Verb::AhAlloc { pd, gid } => json!(self.ah_alloc(context, pd, gid)?),
            Verb::AhRelease(ahn) => json!(self.ah_release(context, ahn)?),
            Verb::MrAlloc { pd, access, iova, memory } => {
                json!(self.mr_alloc(context, pd, (access, iova), memory, fds)?)
            }
            Verb::MrRelease(key) => json!(self.mr_release(context, key)?),
            Verb::MrQuery(key) => json!(self.mrs.owned(id, key % limits::MR)?.is_dmabuf()),
            Verb::CqOpen(attr) => {
                let cq =
                    self.cqs.insert(id, |_| Cq::construct(context, &attr, fds).map(Rc::new))?;
                json!(self.cqs.owned(id, cq)?.info(cq))
            }
            Verb::CqClose(cq) => json!(self.cqs.remove(id, cq, is_shared)?.withdraw_events()),
            Verb::QpOpen(attr) => {
                let mut cq = |handle| self.cqs.owned(id, handle).cloned();
                let cqs = [cq(attr.send_cq)?, cq(attr.recv_cq)?];
                let pd = self.pds.owned(id, attr.pd)?.clone();
                let qp =
                    self.qps.insert(id, |qpn| Qp::construct(context, qpn as u16, attr, pd, cqs))?;
                json!(self.qps.owned(id, qp)?.info())
            }
            Verb::QpModify { qp, mask, values } => {
                json!(self.qps.owned(id, qp)?.modify(mask, values)?)
            }
            Verb::QpQuery(qp) => json!(self.qps.owned(id, qp).map(|qp| (qp.attr, qp.values))?),
            Verb::QpAttach { qp, cntr, ops } => {
                json!(self.qps.owned(id, qp)?.attach(self.cntrs.owned(id, cntr)?, ops)?)
            }
            Verb::QpClose(qp) => json!(self.qps.remove(id, qp, |_| false).map(drop)?),
            Verb::CntrOpen(memory) => {
                let cntr = |_| Cntr::construct(&context.client, memory, fds).map(Rc::new);
                json!(self.cntrs.insert(id, cntr)?)
            }
            Verb::CntrModify { cntr, is_error, is_add, value } => {
                ensure(value <= limits::CNTR_VALUE, Errno::INVAL)?;
                let change = if is_add { Cntr::add } else { Cntr::set };
                json!(change(self.cntrs.owned(id, cntr)?, is_error, value))
            }
            Verb::CntrClose(cntr) => json!(self.cntrs.remove(id, cntr, is_shared).map(drop)?),
        })
    }

    fn ah_alloc(&mut self, context: &Context, pd: u32, gid: [u8; 16]) -> Result<u32> {
        let pd = self.pds.owned(context.id, pd)?.clone();
        let key @ (_, node) = (*pd, Node::from_gid(gid).ok_or(Errno::INVAL)?);
        if let Some(&ahn) = self.ah_numbers.get(&key) {
            self.ahs.owned(context.id, ahn)?.references += 1;
            return Ok(ahn);
        }
        let ahn = self.ahs.insert(context.id, |_| Ok(Ah { pd, node, references: 1 }))?;
        self.ah_numbers.insert(key, ahn);
        context.client.stats.borrow_mut().address_handles += 1;
        Ok(ahn)
    }

    fn ah_release(&mut self, context: &Context, ahn: u32) -> Result<()> {
        self.ahs.owned(context.id, ahn)?.references -= 1;
        if let Ok(ah) = self.ahs.remove(context.id, ahn, |ah| ah.references > 0) {
            self.ah_numbers.remove(&(*ah.pd, ah.node));
        }
        Ok(())
    }

    /// A key is the region's index, below a generation that is never 0. Adapters start at
    /// different generations, so that a key which is used on the wrong one is likely to fail.
    fn mr_alloc(
        &mut self,
        context: &Context,
        pd: u32,
        access_and_iova: (u32, u64),
        memory: Memory,
        fds: &mut Fds,
    ) -> Result<u32> {
        const GENERATIONS: u32 = (1 << LKEY_BITS) / limits::MR - 1;
        let pd = self.pds.owned(context.id, pd)?.clone();
        let index = self.mrs.insert(context.id, |index| {
            let first = (context.node.0 % u64::from(GENERATIONS)) as u32;
            self.generations.resize(self.generations.len().max(index as usize + 1), first);
            let generation = &mut self.generations[index as usize];
            *generation = *generation % GENERATIONS + 1;
            let key = *generation * limits::MR + index;
            Mr::construct(&context.client, (pd, key), access_and_iova, memory, fds)
        })?;
        Ok(self.mrs.owned(context.id, index)?.key)
    }

    fn mr_release(&mut self, context: &Context, key: u32) -> Result<()> {
        self.mrs.remove(context.id, key % limits::MR, |_| false)?;
        context.client.stats.borrow_mut().deregistrations += 1;
        Ok(())
    }
}
