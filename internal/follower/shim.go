package follower

// Sharing is the old name of GroupAssignment.
type Sharing = GroupAssignment

// Sharing is the old name of UseGroupAssignment.
func (m *Manager) Sharing() Sharing { return m.UseGroupAssignment() }
