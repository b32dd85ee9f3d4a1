//! Windows, and operations on those of other ranks.

use anyhow::{Context, Result, ensure};
use efa_rdm::{Access, Buf, Completion, Ep, Error, Flags, RmaIov, Window};

use super::Rank;

impl Rank<'_> {
    /// Every rank opens a window with these bytes, and learns the name of each rank's.
    pub fn share(&mut self, bytes: &[u8], access: Access) -> Result<(Window, Vec<RmaIov>)> {
        let buf = Buf::copy_of(self.domain(), bytes)?;
        let window = Window::open(self.domain(), buf, access).map_err(Error::from)?;
        let RmaIov { addr, len, key } = window.iov();
        let all = self.exchange(&format!("{addr},{len},{key}"))?;
        let numbers: Vec<_> = all.split([' ', ',']).map(str::parse).collect::<Result<_, _>>()?;
        let iovs = numbers.as_chunks().0.iter().map(|&[addr, len, key]| RmaIov { addr, len, key });
        Ok((window, iovs.collect()))
    }

    /// Starts an operation, polling for as long as it is refused. `post` is given its context.
    pub fn start(
        &mut self,
        mut post: impl FnMut(&mut Ep, u64) -> Result<(), Error>,
    ) -> Result<u64> {
        let context = self.context();
        self.until("room to post", |rank| match post(&mut rank.ep, context) {
            Err(Error::Again) => Ok(None),
            result => Ok(result.map(|()| Some(context))?),
        })
    }

    /// Waits for an operation of this `kind` to succeed.
    pub fn finish_as(&mut self, kind: Flags, context: u64) -> Result<Completion> {
        let completion = self.finish(context)?;
        completion.result.clone().with_context(|| format!("{kind:?} failed"))?;
        ensure!(completion.flags == kind, "{kind:?} ended as {completion:?}");
        Ok(completion)
    }
}
