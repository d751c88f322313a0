//! Random loops, procedures and expressions against a plain interpreter. The expander folds
//! constants and reuses calls, and the printer drops parentheses; none of that may show.

use collcheck_sim::expand::expand;
use collcheck_sim::syntax::parse;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const VARIABLES: [&str; 4] = ["rank", "a", "b", "c"];
const RANKS: i64 = 3;
type Variables = [i64; 4];

#[derive(Clone, Debug)]
enum Expr {
    Int(i64),
    Variable(usize),
    Unary(&'static str, Box<Expr>),
    Binary(Box<Expr>, &'static str, Box<Expr>),
    /// The sum of the expression over a variable from 0 to 2.
    Sum(usize, Box<Expr>),
}

#[derive(Clone, Debug)]
enum Stmt {
    Call(Expr),
    Let(usize, Expr),
    For(usize, Expr, Vec<Stmt>),
    If(Expr, Vec<Stmt>, Vec<Stmt>),
    Invoke(Expr),
}

fn exprs() -> impl Strategy<Value = Expr> {
    let leaf = prop_oneof![(-4..5i64).prop_map(Expr::Int), (0..4usize).prop_map(Expr::Variable)];
    leaf.prop_recursive(3, 8, 2, |inner| {
        let inner = inner.prop_map(Box::new).boxed();
        let operators = prop::sample::select(&["+", "-", "*", "/", "%", "<", ">=", "==", "&&", "||"][..]);
        prop_oneof![
            4 => (inner.clone(), operators, inner.clone()).prop_map(|(a, op, b)| Expr::Binary(a, op, b)),
            1 => (prop::sample::select(&["-", "!"][..]), inner.clone()).prop_map(|(op, a)| Expr::Unary(op, a)),
            1 => (1..4usize, inner).prop_map(|(variable, item)| Expr::Sum(variable, item)),
        ]
    })
}

fn blocks(invokes: bool) -> impl Strategy<Value = Vec<Stmt>> {
    let leaf = (0..4, 1..4usize, exprs()).prop_map(move |(kind, variable, expr)| match kind {
        0 => Stmt::Let(variable, expr),
        1 if invokes => Stmt::Invoke(expr),
        _ => Stmt::Call(expr),
    });
    let stmt = leaf.prop_recursive(3, 12, 3, |inner| {
        let block = prop::collection::vec(inner, 0..4);
        prop_oneof![
            2 => (1..4usize, exprs(), block.clone()).prop_map(|(variable, to, body)| Stmt::For(variable, to, body)),
            1 => (exprs(), block.clone(), block).prop_map(|(condition, yes, no)| Stmt::If(condition, yes, no)),
        ]
    });
    prop::collection::vec(stmt, 1..4)
}

impl Expr {
    /// Fully parenthesised, and kept small so that nothing overflows. Divisors are odd, so not 0.
    fn text(&self) -> String {
        match self {
            Self::Int(int) => int.to_string(),
            Self::Variable(variable) => VARIABLES[*variable].to_owned(),
            Self::Unary(op, a) => format!("({op}({}))", a.text()),
            Self::Binary(a, op @ ("/" | "%"), b) => format!("({} {op} (2 * {} + 1))", a.text(), b.text()),
            Self::Binary(a, op, b) => format!("({} {op} {})", a.text(), b.text()),
            Self::Sum(variable, item) => {
                format!("sum([{} for {} in 0..3])", item.text(), VARIABLES[*variable])
            }
        }
    }

    fn value(&self, mut variables: Variables) -> i64 {
        match self {
            Self::Int(int) => *int,
            Self::Variable(variable) => variables[*variable],
            Self::Unary("-", a) => -a.value(variables),
            Self::Unary(_, a) => (a.value(variables) == 0).into(),
            Self::Sum(variable, item) => (0..3).fold(0, |sum, value| {
                variables[*variable] = value;
                sum + item.value(variables)
            }),
            Self::Binary(a, op, b) => {
                let (a, b) = (a.value(variables), b.value(variables));
                let floor = (a as f64 / (2 * b + 1) as f64).floor() as i64;
                match *op {
                    "+" => a + b,
                    "-" => a - b,
                    "*" => a * b,
                    "/" => floor,
                    "%" => a - floor * (2 * b + 1),
                    "<" => (a < b).into(),
                    ">=" => (a >= b).into(),
                    "==" => (a == b).into(),
                    "&&" => (a != 0 && b != 0).into(),
                    _ => (a != 0 || b != 0).into(),
                }
            }
        }
    }
}

fn text(block: &[Stmt]) -> String {
    let line = |stmt: &Stmt| match stmt {
        Stmt::Call(count) => format!("all_reduce world count=({} % 1000)\n", count.text()),
        Stmt::Let(variable, value) => format!("let {} = {} % 7\n", VARIABLES[*variable], value.text()),
        Stmt::For(variable, to, body) => {
            format!("for {} in -1..{} % 3 {{\n{}}}\n", VARIABLES[*variable], to.text(), text(body))
        }
        Stmt::If(condition, yes, no) => {
            format!("if {} {{\n{}}} else {{\n{}}}\n", condition.text(), text(yes), text(no))
        }
        Stmt::Invoke(arg) => format!("p({} % 7)\n", arg.text()),
    };
    block.iter().map(line).collect()
}

fn interpret(block: &[Stmt], procedure: &[Stmt], mut variables: Variables, counts: &mut Vec<u64>) {
    for stmt in block {
        match stmt {
            Stmt::Call(count) => counts.push(count.value(variables).rem_euclid(1000) as u64),
            Stmt::Let(variable, value) => variables[*variable] = value.value(variables).rem_euclid(7),
            Stmt::If(condition, yes, no) => interpret(
                if condition.value(variables) != 0 { yes } else { no },
                procedure,
                variables,
                counts,
            ),
            Stmt::Invoke(arg) => interpret(
                procedure,
                &[],
                [variables[0], arg.value(variables).rem_euclid(7), 2, variables[0]],
                counts,
            ),
            Stmt::For(variable, to, body) => {
                for value in -1..to.value(variables).rem_euclid(3) {
                    let mut inner = variables;
                    inner[*variable] = value;
                    interpret(body, procedure, inner, counts);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn calls_equal_a_plain_interpreters(procedure in blocks(false), main in blocks(true)) {
        let source = format!("ranks {RANKS}; let a = 1; let b = 2; let c = rank\nproc p(a) {{\n{}}}\n{}", text(&procedure), text(&main));
        let ast = parse(&source).unwrap();
        prop_assert_eq!(&parse(&ast.to_string()).unwrap(), &ast, "{}", source);
        let program = expand(&ast).unwrap();
        for rank in program.ranks() {
            let mut expected = Vec::new();
            interpret(&main, &procedure, [rank.0.into(), 1, 2, rank.0.into()], &mut expected);
            let counts: Vec<_> = program.calls(rank).map(|(_, call)| call.action.part(0).count).collect();
            prop_assert_eq!(counts, expected, "{}", source);
        }
    }
}
