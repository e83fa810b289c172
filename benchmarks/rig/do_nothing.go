// An extender that passes and scores every node: the least that any extender must do.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"strconv"
)

type kubeArguments struct{ NodeNames []string }

type hostScore struct {
	Host  string
	Score int64
}

type volcanoNode struct{ Name string }

type volcanoArguments struct {
	Node  volcanoNode
	Nodes []volcanoNode
}

func handle[Arguments any](path string, answer func(Arguments) any) {
	http.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
		var arguments Arguments
		if err := json.NewDecoder(r.Body).Decode(&arguments); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		reply, _ := json.Marshal(answer(arguments))
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		w.Write(reply)
	})
}

func main() {
	handle("/filter", func(arguments kubeArguments) any { return arguments })
	handle("/prioritize", func(arguments kubeArguments) any {
		scores := make([]hostScore, len(arguments.NodeNames))
		for i, name := range arguments.NodeNames {
			scores[i] = hostScore{name, 1}
		}
		return scores
	})
	handle("/volcano/predicate", func(volcanoArguments) any { return struct{}{} })
	handle("/volcano/prioritize", func(arguments volcanoArguments) any {
		scores := make(map[string]float64, len(arguments.Nodes))
		for _, node := range arguments.Nodes {
			scores[node.Name] = 1
		}
		return map[string]any{"nodeScore": scores}
	})
	http.HandleFunc("/readyz", func(http.ResponseWriter, *http.Request) {})
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
