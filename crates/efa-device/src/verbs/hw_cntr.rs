//! An adapter's completion counter.

use std::any::Any;
use std::sync::Arc;

use efa_ibv::{CompCntr, Region};

use super::adapter::Adapter;
use super::advice;
use crate::{AdapterCntr, CntrAttr, Count, Error, Memory};

const ACTION: &str = "open a hardware counter";

#[derive(Debug)]
pub struct HwCntr {
    pub cntr: CompCntr,
    adapter: Arc<Adapter>,
}

impl HwCntr {
    pub fn construct(adapter: &Arc<Adapter>, attr: &CntrAttr) -> Result<Self, Error> {
        if adapter.attr.max_cntr == 0 {
            let why = match CompCntr::is_in_rdma_core() {
                true => "this adapter, or its driver, has no hardware counters",
                false => "hardware counters need rdma-core 65 or later",
            };
            return Err(Error::Unsupported(why.into()));
        }
        let [completions, errors] =
            [attr.completions, attr.errors].map(|it| it.map(region).transpose());
        let (completions, errors) = (completions?, errors?);
        // SAFETY: `Memory::new` lets the adapter write the ranges, and `region` has checked them.
        #[allow(unsafe_code)]
        let cntr = unsafe { CompCntr::construct(&adapter.context, completions, errors) };
        let cntr = cntr.map_err(|error| advice::cntr(ACTION, adapter.attr.max_cntr, error))?;
        Ok(Self { cntr, adapter: adapter.clone() })
    }

    /// Returns `cntr` as this backend's type, if it is on `adapter`.
    pub fn downcast(cntr: &Arc<dyn AdapterCntr>, adapter: &Adapter) -> Option<Arc<Self>> {
        let any: Arc<dyn Any + Send + Sync> = cntr.clone();
        any.downcast::<Self>().ok().filter(|cntr| std::ptr::eq(&*cntr.adapter, adapter))
    }
}

fn region(memory: Memory) -> Result<Region, Error> {
    const SIZE: usize = size_of::<u64>();
    let (range, dmabuf) = (memory.range(), memory.dmabuf());
    let offset = dmabuf.map_or(0, |(_, offset)| offset as usize);
    if range.start == 0 && dmabuf.is_none() {
        Err(advice::invalid(ACTION, "a count's memory needs an address or a dmabuf"))
    } else if range.len() < SIZE || !(range.start | offset).is_multiple_of(SIZE) {
        Err(advice::invalid(ACTION, "a count's memory must be 8 bytes, aligned to 8"))
    } else {
        Ok(Region { range, dmabuf })
    }
}

impl AdapterCntr for HwCntr {
    fn read(&self, count: Count) -> Result<u64, Error> {
        let why = "the count is in a dmabuf that this process has not mapped";
        self.cntr.read(count == Count::Errors).ok_or_else(|| Error::Unsupported(why.into()))
    }

    fn set(&self, count: Count, value: u64) -> Result<(), Error> {
        self.cntr.set(count == Count::Errors, value).map_err(Error::os("set a hardware counter"))
    }

    fn add(&self, count: Count, amount: u64) -> Result<(), Error> {
        self.cntr
            .add(count == Count::Errors, amount)
            .map_err(Error::os("add to a hardware counter"))
    }
}
