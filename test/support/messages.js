export const getUserMessages = (fixture) =>
  fixture.requests.at(-1).body.messages.flatMap(({ role, content }) => (role === 'user' ? content : []))
