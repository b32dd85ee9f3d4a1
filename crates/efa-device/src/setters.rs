//! Makes settings that may gain fields as easy to build as a literal.

/// Gives a type a method for each listed field, which has the field's name and sets it.
#[macro_export]
macro_rules! setters {
    ($name:ident { $($field:ident: $outer:ident $(<$inner:ty>)?,)* }) => {
        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
            #[inline(always)]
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
