import { setUp } from './setup.cjs'

setUp()
