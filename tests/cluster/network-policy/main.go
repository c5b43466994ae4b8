// Enforces NetworkPolicies in tests/cluster/lab, with the controller of kube-network-policies.
// That project's own command reads no kubeconfig, and takes longer to build.
package main

import (
	"context"
	"flag"
	"log"
	"os"

	core "k8s.io/client-go/informers/core/v1"
	networking "k8s.io/client-go/informers/networking/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	networkinglisters "k8s.io/client-go/listers/networking/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/kube-network-policies/pkg/networkpolicy"
)

// watch stands in for client-go's informer factory, which compiles an informer for every API group.
type watch[L any] struct {
	informer cache.SharedIndexInformer
	lister   L
}

func (w watch[L]) Informer() cache.SharedIndexInformer { return w.informer }
func (w watch[L]) Lister() L                           { return w.lister }

func newWatch[L any](informer cache.SharedIndexInformer, newLister func(cache.Indexer) L) watch[L] {
	return watch[L]{informer, newLister(informer.GetIndexer())}
}

func main() {
	queue := flag.Int("queue", 100, "the netfilter queue whose packets to judge")
	flag.Parse()

	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		log.Fatal(err)
	}
	// Protobuf is cheaper than JSON to decode, and every change to a pod arrives here.
	config.ContentType = "application/vnd.kubernetes.protobuf"
	client := kubernetes.NewForConfigOrDie(config)
	byNamespace := func() cache.Indexers { return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc} }
	policies := newWatch(networking.NewNetworkPolicyInformer(client, "", 0, byNamespace()), networkinglisters.NewNetworkPolicyLister)
	namespaces := newWatch(core.NewNamespaceInformer(client, 0, cache.Indexers{}), corelisters.NewNamespaceLister)
	pods := newWatch(core.NewPodInformer(client, "", 0, byNamespace()), corelisters.NewPodLister)

	// The controller's own rules, which queue the packets of its node's pods, need CONFIG_NFT_QUEUE,
	// and some kernels lack it. So it is given a node with no pods, and tests/cluster/lab fills the queue
	// with iptables. Verdicts do not depend on the node. On such kernels it logs one nftables error.
	controller, err := networkpolicy.NewController(client, policies, namespaces, pods, nil, nil, nil, nil,
		networkpolicy.Config{QueueID: *queue, NodeName: "none"})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	go policies.informer.Run(ctx.Done())
	go namespaces.informer.Run(ctx.Done())
	go pods.informer.Run(ctx.Done())
	log.Fatal(controller.Run(ctx))
}
