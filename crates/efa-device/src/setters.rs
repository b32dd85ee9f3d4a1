//! Builder methods for `#[non_exhaustive]` attribute structs, which no other crate can write as
//! literals.

/// Gives a struct a builder method for each listed field, as [`QpAttr::tx_depth`](crate::QpAttr).
#[macro_export]
#[collapse_debuginfo(yes)]
macro_rules! setters {
    ($name:ident { $($field:ident: $outer:ident $(<$inner:ty>)?,)* }) => {
        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
            #[inline]
            #[must_use]
            pub fn $field(mut self, value: $crate::setters!(@takes $outer $(<$inner>)?)) -> Self {
                self.$field = value.into();
                self
            }
        )*}
    };
    (@takes Option<$inner:ty>) => { impl Into<Option<$inner>> };
    (@takes $type:ty) => { $type };
}
