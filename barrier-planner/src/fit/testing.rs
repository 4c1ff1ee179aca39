use std::sync::Arc;

use barrier_kube::capacity::{Node, Pods, Resources, Shape};

pub fn cpus(cpus: u32) -> Resources {
    [("cpu", i128::from(cpus) * 1000)].into_iter().collect()
}

pub fn node(name: &str, size: u32, labels: &[(&str, &str)]) -> Arc<Node> {
    let labels = labels.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Arc::new(Node { name: name.into(), labels, allocatable: cpus(size), usable: true, ..Node::default() })
}

pub fn pods(count: u32, size: u32, selector: &[(&str, &str)]) -> Pods {
    let selector = selector.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Pods { shape: Arc::new(Shape { requests: cpus(size), selector, ..Shape::default() }), count }
}
