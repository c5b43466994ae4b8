//! Parses a filter's tokens. The operators, from loosest to tightest, are OR, AND, equality, comparison, and
//! then signs and NOT. So, as in RocketMQ and unlike SQL, `NOT a = 1` is `(NOT a) = 1`.

use std::cmp::Ordering;
use std::iter::Peekable;

use super::tokens::{Token, is_name};
use super::{Expression, MAX_DEPTH, SqlError, Value, compare};

type Parsed = Result<Expression, SqlError>;
type Order = fn(Ordering) -> bool;
type TextTest = fn(&str, &str) -> bool;

const KEYWORDS: &str = "NOT AND OR BETWEEN IN IS CONTAINS STARTSWITH ENDSWITH";
const ORDERS: [(&str, Order); 4] = [
    ("<", Ordering::is_lt),
    ("<=", Ordering::is_le),
    (">", Ordering::is_gt),
    (">=", Ordering::is_ge),
];
const TEXT_TESTS: [(&str, TextTest); 3] = [
    ("CONTAINS", |text, part| text.contains(part)),
    ("STARTSWITH", |text, part| text.starts_with(part)),
    ("ENDSWITH", |text, part| text.ends_with(part)),
];

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<Token<'a>>>,
    nesting: usize,
}

pub(super) fn parse(tokens: Vec<Token>) -> Parsed {
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), nesting: 0 };
    let expression = parser.any()?;
    // Leftover tokens are refused. RocketMQ ignores them, and so takes `a LIKE 'x%'` for a filter that
    // nothing passes.
    if parser.tokens.peek().is_some() { Err(parser.unexpected()) } else { condition(expression) }
}

fn refuse<T>(cause: &str) -> Result<T, SqlError> {
    Err(SqlError(cause.to_owned()))
}

fn too_deep<T>() -> Result<T, SqlError> {
    refuse(&format!("is nested deeper than {MAX_DEPTH}"))
}

impl Expression {
    fn depth(&self) -> usize {
        let deepest = |parts: &[Self]| parts.iter().map(Self::depth).max().unwrap_or(0);
        1 + match self {
            Self::Constant(_) | Self::Property(_) | Self::In(..) => 0,
            Self::Negative(inner) | Self::Not(inner) | Self::Text(inner, ..) => inner.depth(),
            Self::Any(parts) | Self::All(parts) => deepest(parts),
            Self::Equal(sides) | Self::Compare(sides, _) => deepest(&**sides),
        }
    }

    /// Refuses an expression that is too deep. A chain such as `a = b = c` grows deep with no parentheses.
    fn bounded(self) -> Parsed {
        if self.depth() > MAX_DEPTH { too_deep() } else { Ok(self) }
    }

    fn not_if(self, is_negated: bool) -> Self {
        if is_negated { Self::Not(self.into()) } else { self }
    }
}

fn condition(expression: Expression) -> Parsed {
    match expression {
        Expression::Constant(Value::Bool(_) | Value::Null) => Ok(expression),
        Expression::Constant(_) | Expression::Negative(_) => {
            refuse("has a value where it needs something true or false")
        }
        _ => Ok(expression),
    }
}

fn equal(left: Expression, right: Expression) -> Parsed {
    use Expression::Constant;
    match (&left, &right) {
        (Constant(Value::Null), _) | (_, Constant(Value::Null)) => {
            refuse("compares with NULL; write IS NULL or IS NOT NULL")
        }
        (Constant(Value::Bool(_)), Constant(other)) if !matches!(other, Value::Bool(_)) => {
            refuse("compares TRUE or FALSE with another kind of value")
        }
        _ => Ok(Expression::Equal([left, right].into())),
    }
}

fn ordered(left: Expression, holds: Order, right: Expression) -> Parsed {
    use Expression::*;
    let may_be_number = |side: &Expression| {
        matches!(
            side,
            Constant(Value::Int(_) | Value::Long(_) | Value::Float(_)) | Property(_) | Negative(_)
        )
    };
    if !may_be_number(&left) || !may_be_number(&right) {
        return refuse("uses <, > or BETWEEN, which are only for numbers");
    }
    Ok(Compare([left, right].into(), holds))
}

impl Parser<'_> {
    fn eat(&mut self, word: &str) -> bool {
        self.tokens
            .next_if(|it| matches!(it, Token::Word(own) if own.eq_ignore_ascii_case(word)))
            .is_some()
    }

    fn expect(&mut self, word: &str) -> Result<(), SqlError> {
        if self.eat(word) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn unexpected(&mut self) -> SqlError {
        SqlError(match self.tokens.peek() {
            None => "ends too soon".to_owned(),
            Some(Token::Word(word)) => format!("cannot have {word:?} where it does"),
            Some(Token::Literal(_)) => "has a value where it needs an operator".to_owned(),
        })
    }

    fn text(&mut self) -> Result<String, SqlError> {
        match self.tokens.next() {
            Some(Token::Literal(Value::Text(text))) => Ok(text),
            _ => refuse("needs text in quotes after IN, CONTAINS, STARTSWITH and ENDSWITH"),
        }
    }

    fn any(&mut self) -> Parsed {
        self.list("OR", Expression::Any, |parser| {
            parser.list("AND", Expression::All, Self::equality)
        })
    }

    fn list(
        &mut self,
        between: &str,
        join: fn(Vec<Expression>) -> Expression,
        part: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let mut parts = vec![part(self)?];
        while self.eat(between) {
            parts.push(part(self)?);
        }
        match parts.len() {
            1 => Ok(parts.remove(0)),
            _ => parts.into_iter().map(condition).collect::<Result<_, _>>().map(join),
        }
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        loop {
            left = if self.eat("=") {
                equal(left, self.comparison()?)?
            } else if self.eat("<>") {
                equal(left, self.comparison()?)?.not_if(true)
            } else if self.eat("IS") {
                let is_negated = self.eat("NOT");
                self.expect("NULL")?;
                Expression::Equal([left, Expression::Constant(Value::Null)].into())
                    .not_if(is_negated)
            } else {
                return Ok(left);
            }
            .bounded()?;
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let is_negated = self.eat("NOT");
            left = if let Some((_, test)) = TEXT_TESTS.into_iter().find(|(word, _)| self.eat(word))
            {
                Expression::Text(left.into(), test, self.text()?, !is_negated)
            } else if self.eat("BETWEEN") {
                self.between(left, is_negated)?
            } else if self.eat("IN") {
                self.among(left)?.not_if(is_negated)
            } else if is_negated {
                return Err(self.unexpected());
            } else if let Some((_, holds)) = ORDERS.into_iter().find(|(word, _)| self.eat(word)) {
                ordered(left, holds, self.unary()?)?
            } else {
                return Ok(left);
            }
            .bounded()?;
        }
    }

    fn between(&mut self, value: Expression, is_negated: bool) -> Parsed {
        let low = self.unary()?;
        self.expect("AND")?;
        let high = self.unary()?;
        // The value is used twice, so one that could hold another BETWEEN would double at each level.
        if value.depth() > 3 {
            return refuse("uses BETWEEN, which is only for properties and numbers");
        }
        if is_negated {
            let below = ordered(value.clone(), Ordering::is_lt, low)?;
            return Ok(Expression::Any(vec![below, ordered(value, Ordering::is_gt, high)?]));
        }
        if let (Expression::Constant(low), Expression::Constant(high)) = (&low, &high)
            && compare(low.borrowed(), high.borrowed()).is_ok_and(Ordering::is_gt)
        {
            return refuse("has a BETWEEN whose lower bound is above its upper one");
        }
        let from = ordered(value.clone(), Ordering::is_ge, low)?;
        Ok(Expression::All(vec![from, ordered(value, Ordering::is_le, high)?]))
    }

    fn among(&mut self, value: Expression) -> Parsed {
        let Expression::Property(name) = value else { return refuse("needs a property before IN") };
        self.expect("(")?;
        let mut list = vec![self.text()?];
        while self.eat(",") {
            list.push(self.text()?);
        }
        self.expect(")")?;
        Ok(Expression::In(name, list.into_iter().collect()))
    }

    fn unary(&mut self) -> Parsed {
        self.nesting += 1;
        let expression = if self.nesting > MAX_DEPTH {
            return too_deep();
        } else if self.eat("+") {
            self.unary()?
        } else if self.eat("-") {
            Expression::Negative(self.unary()?.into())
        } else if self.eat("NOT") {
            condition(self.unary()?)?.not_if(true)
        } else if self.eat("(") {
            let inner = self.any()?;
            self.expect(")")?;
            inner
        } else {
            self.value()?
        };
        self.nesting -= 1;
        Ok(expression)
    }

    fn value(&mut self) -> Parsed {
        let constants =
            [("TRUE", Value::Bool(true)), ("FALSE", Value::Bool(false)), ("NULL", Value::Null)];
        if let Some((_, value)) = constants.into_iter().find(|(word, _)| self.eat(word)) {
            return Ok(Expression::Constant(value));
        }
        let is_keyword = |word: &str| KEYWORDS.split(' ').any(|it| it.eq_ignore_ascii_case(word));
        match self
            .tokens
            .next_if(|it| !matches!(it, Token::Word(word) if !is_name(word) || is_keyword(word)))
        {
            Some(Token::Word(name)) => Ok(Expression::Property(name.to_owned())),
            Some(Token::Literal(value)) => Ok(Expression::Constant(value)),
            None => Err(self.unexpected()),
        }
    }
}
