// Serf's library with shorter timers than its agent offers. Arguments: name, address, port, address to join.
package main

import (
	"log"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/memberlist"
	"github.com/hashicorp/serf/serf"
)

func main() {
	timers := memberlist.DefaultLocalConfig()
	timers.BindAddr = os.Args[2]
	timers.BindPort, _ = strconv.Atoi(os.Args[3])
	timers.ProbeInterval, timers.ProbeTimeout = 100*time.Millisecond, 30*time.Millisecond
	timers.GossipInterval = 20 * time.Millisecond

	config := serf.DefaultConfig()
	config.NodeName, config.MemberlistConfig = os.Args[1], timers
	agent, err := serf.Create(config)
	if err != nil {
		log.Fatal(err)
	}
	for {
		if _, err := agent.Join([]string{os.Args[4] + ":" + os.Args[3]}, true); err == nil {
			select {}
		}
		time.Sleep(time.Second)
	}
}
