//! A receipt handle in the form that the Java client takes apart and puts together again.
//!
//! The client knows eight words: a first offset, the time of the pop, the invisible time, a number that it only
//! passes on, a retry flag, the broker's name, the queue, and the offset. It drops any other word from a batch
//! acknowledgement, and from the handle that it makes after a change of invisible time. So a lease's token
//! must travel in these. Of the two times the client needs only the sum, which is when the lease ends. The
//! token's high bits thus stand for the time of the pop, and its low bits are the passed number.

use tminus_engine::api::ReceiptHandle;

/// How many of a token's bits the passed number has. It is a positive `i32`, whose last bit is `is_retry`.
const LOW_BITS: u32 = 30;

/// The three numbers that say which lease a message has, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub pop_time: u64,
    pub invisible_time: u64,
    pub passed: u32,
}

impl Stamp {
    pub fn new(receipt: ReceiptHandle, until_ms: u64) -> Self {
        // The client takes a time of zero for a lease that has ended.
        let pop_time = (receipt.token >> LOW_BITS) + 1;
        let low = (receipt.token % (1 << LOW_BITS)) as u32;
        Self {
            pop_time,
            invisible_time: until_ms.saturating_sub(pop_time),
            passed: low << 1 | u32::from(receipt.is_retry),
        }
    }

    /// The receipt handle of the message at this place, unless the stamp is not one that [`Stamp::new`] makes.
    pub fn receipt(self, queue: u32, offset: u64) -> Option<ReceiptHandle> {
        let high = self.pop_time.checked_sub(1)?.checked_mul(1 << LOW_BITS)?;
        let token = high.checked_add((self.passed >> 1).into())?;
        Some(ReceiptHandle { is_retry: self.passed & 1 == 1, queue, offset, token })
    }
}

/// Writes a handle. Its retry flag is always 0, so that the client names the topic itself when it uses it.
pub fn write(receipt: ReceiptHandle, until_ms: u64, broker_name: &str) -> String {
    let Stamp { pop_time, invisible_time, passed } = Stamp::new(receipt, until_ms);
    let ReceiptHandle { queue, offset, .. } = receipt;
    format!("{offset} {pop_time} {invisible_time} {passed} 0 {broker_name} {queue} {offset}")
}

/// Reads a handle, and also gives the name of the broker that issued it.
pub fn read(text: &str) -> Option<(ReceiptHandle, &str)> {
    let [_, pop_time, invisible_time, passed, _, broker_name, queue, offset] =
        Vec::from_iter(text.splitn(8, ' '))[..]
    else {
        return None;
    };
    let stamp = Stamp {
        pop_time: pop_time.parse().ok()?,
        invisible_time: invisible_time.parse().ok()?,
        passed: passed.parse().ok()?,
    };
    Some((stamp.receipt(queue.parse().ok()?, offset.parse().ok()?)?, broker_name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_token_fits_javas_numbers_and_the_times_add_up_to_the_leases_end() {
        let until_ms = 1_800_000_000_000;
        for token in [0, 1, (1 << LOW_BITS) - 1, 1 << LOW_BITS, 1 << 50, u64::MAX] {
            for is_retry in [false, true] {
                let receipt = ReceiptHandle { is_retry, queue: 3, offset: 7, token };
                assert_eq!(read(&write(receipt, until_ms, "a")), Some((receipt, "a")));
                let stamp = Stamp::new(receipt, until_ms);
                assert!(stamp.pop_time > 0 && i32::try_from(stamp.passed).is_ok());
                assert_eq!(stamp.pop_time + stamp.invisible_time, until_ms);
            }
        }
    }

    #[test]
    fn a_handle_of_apache_or_a_malformed_one_is_not_read() {
        for text in ["", "7 1 1 0 0 a 3", "7 0 1 0 0 a 3 7", "7 1800000000000 60000 2 0 a 3 7"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
