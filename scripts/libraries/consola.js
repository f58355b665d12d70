// The consola instance for tool files. Its info logs default to stdout, which is reserved for the answer.
import { consola } from 'consola'

consola.options.stdout = process.stderr

export * from 'consola'
export default consola
